"""What probes have found, in one map by GPU and NIC.

A scan's own fields are listed here. Every other field is a probe's, and is carried whatever it is.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from gpurdma.diagnosis.bandwidth import expected_gbps
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status

Subject = Gpu | Nic | Pair
S = TypeVar("S", Gpu, Nic, Pair)

SCANNED: Mapping[type[Subject], set[str]] = {
    Gpu: {
        *("pci", "vendor", "device_id", "kernel_module", "bound_to", "numa", "degraded_link"),
        *("empty_nic_slots", "lost", "rails", "path"),
    },
    Nic: {
        *("name", "pci", "device_id", "driver", "guid", "firmware", "verbs_abi", "numa", "iommu", "hidden"),
        *("link_layer", "active", "admin_down", "port_error", "flapping", "gbps", "error_counters"),
        *("subnet", "answers_any_arp", "relaxed_ordering", "degraded_link", "excluded", "data_direct"),
    },
    Pair: {"gpu", "nic", "distance", "acs_redirect", "degraded_links", "pcie_gbps", "wrong_bytes"},
}


class Results:
    """The last word of the probes on each GPU, each NIC and each pair of them."""

    def __init__(self, known: Status, newer: Iterable[Subject] = (), without: Collection[str] = ()) -> None:
        """Those in `known`, replaced by any in `newer`, and less those of the GPUs in `without`."""
        subjects = [*(known.known_gpus), *(known.known_nics), *(known.known_pairs), *newer]
        self._known, self._found = known, {_key(s): s for s in subjects if _key(s)[0] not in without}

    def over(self, planned: Status) -> Status:
        """The planned devices, each with its results. An attempt is judged by the limit that it ran under."""
        host, nics = self._known.host, {nic.name: nic for nic in planned.known_nics}
        return planned.but(
            host=planned.host.but(
                rdma_core=host.rdma_core, memlock_bytes=host.memlock_bytes, kubelet_asked=host.kubelet_asked
            ),
            gpus=[self._over(gpu) for gpu in planned.known_gpus],
            nics=[self._over(nic) for nic in planned.known_nics],
            pairs=[_without_outdated_rate(self._over(pair), nics[pair.nic]) for pair in planned.known_pairs],
            last_probe_time=self._known.last_probe_time,
            shortened=self._known.shortened,
        )

    def _over(self, scanned: S) -> S:
        found, own = self._found.get(_key(scanned), scanned), SCANNED[type(scanned)]
        return scanned.model_copy(update={k: v for k, v in found if v is not None and k not in own})


def _without_outdated_rate(pair: Pair, nic: Nic) -> Pair:
    """A figure says nothing of a rail whose port or PCIe link has changed its rate since."""
    outdated = pair.bandwidth and nic.testable and pair.bandwidth.expected_gbps != expected_gbps(nic, pair)
    return pair.but(bandwidth=None) if outdated else pair


def without_results(subject: S) -> S:
    return type(subject)(**{name: value for name, value in subject if name in SCANNED[type(subject)]})


def identity(gpu: Gpu) -> dict[str, str]:
    """What a vendor asks for when the GPU breaks, so it outlasts the results."""
    return gpu.model_dump(include={"name", "uuid", "serial"}, exclude_none=True)


def holder(gpu: Gpu) -> dict[str, object]:
    """Give what keeps a GPU from being tested now, which is newer than any results that it keeps."""
    return {"held_by": gpu.held_by, "usage_error": gpu.usage_error}


def _key(subject: Subject) -> tuple[str | None, str | None]:
    if isinstance(subject, Pair):
        return subject.gpu, subject.nic
    return (subject.pci, None) if isinstance(subject, Gpu) else (None, subject.name)
