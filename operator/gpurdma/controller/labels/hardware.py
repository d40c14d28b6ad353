"""What a report says of the node's GPUs and rails, cut down to what the metrics and the device taints need."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpurdma.controller.labels.raw import mapping, mappings, sequence, word
from gpurdma.model.vocabulary import CAPABLE_PATHS, SHARES_SWITCH

_GPU_FAULTS = ("GpuLost", "GpuFaulty")


@dataclass(frozen=True, slots=True)
class FailingGpu:
    """A GPU that fails for a cause of its own. Its UUID is empty where the report has none."""

    pci: str
    uuid: str


def failing_gpus(status: Mapping[str, Any]) -> tuple[FailingGpu, ...]:
    """Where no GPU passes, the cause is the node's, and only a GPU that is itself lost or faulty counts."""
    if status.get("healthy") is not False:
        return ()
    gpus = mappings(status.get("gpus"))
    one_passes = any(gpu.get("path") in CAPABLE_PATHS for gpu in gpus)
    broken = [
        device
        for finding in mappings(status.get("findings"))
        if finding.get("fault") is True and finding.get("code") in _GPU_FAULTS
        for device in sequence(finding.get("devices"))
    ]
    return tuple(
        FailingGpu(pci, word(gpu.get("uuid")))
        for gpu in gpus
        if (pci := word(gpu.get("pci"))) and (pci in broken or (one_passes and gpu.get("path") == "none"))
    )


def has_rdma_nic(status: Mapping[str, Any]) -> bool:
    """A software device has no PCI address."""
    return any(nic.get("pci") for nic in mappings(status.get("nics")))


def slowest_rail(status: Mapping[str, Any]) -> float | None:
    """In Gb/s and in its slower direction, among the pairs that `diagnosis.bandwidth.timed_rails` counts."""
    rails = {word(gpu.get("pci")): sequence(gpu.get("rails")) for gpu in mappings(status.get("gpus"))}
    counted: list[float] = []
    best: dict[str, float] = {}
    for pair in mappings(status.get("pairs")):
        if "bandwidth" not in pair or (nic := word(pair.get("nic"))) not in rails.get(
            word(pair.get("gpu")), ()
        ):
            continue
        figures = map(mapping(pair["bandwidth"]).get, ("writeGbps", "readGbps"))
        if rates := [gbps for gbps in figures if isinstance(gbps, int | float)]:
            best[nic] = max(best.get(nic, 0), min(rates))
            if pair.get("distance") in SHARES_SWITCH:
                counted.append(min(rates))
    return min([*counted, *best.values()], default=None)
