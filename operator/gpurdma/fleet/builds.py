"""What a node is made of, in the terms by which it is compared with other nodes and with its own past."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from gpurdma.kube.api import Json
from gpurdma.model.vocabulary import DISTANCES

DRIVER: Final = "driver {}"
KERNEL: Final = "kernel {}"
FIRMWARE: Final = "firmware {}"


@dataclass(frozen=True)
class Build:
    """A node's hardware and software. What is not known is absent."""

    gpu: str | None
    gpu_count: int
    traits: dict[str, str]
    """Each key is a phrase with a place for its value."""
    subnets: dict[str, frozenset[int]]
    """For each IPv4 subnet, the indices of the GPUs that have a rail in it."""


def phrase(trait: str, value: str) -> str:
    return (trait.replace("{} GPUs", "{} GPU").replace("NICs", "NIC") if value == "1" else trait).format(
        value
    )


def build_of(status: Json) -> Build:
    host, nics, pairs = status.get("host", {}), status.get("nics", []), status.get("pairs", [])
    gpus = sorted(status.get("gpus", []), key=lambda gpu: gpu["pci"])
    active = [nic for nic in nics if nic.get("active") or nic.get("hidden")]
    redirects = [pair["acsRedirect"] for pair in pairs if "acsRedirect" in pair]
    modules = host.get("modules")
    # Such a VM gives its devices addresses in no fixed order, so a GPU's index is no place on the board.
    placed = [] if host.get("virtualTopology") else gpus
    values = {
        "{} GPUs": str(len(gpus)),
        "{} active NICs": str(len(active)),
        "{} module": _joined(gpu.get("kernelModule") for gpu in gpus),
        DRIVER: _joined(gpu.get("driver") for gpu in gpus),
        KERNEL: host.get("kernel"),
        FIRMWARE: _joined(nic.get("firmware") for nic in nics if not nic.get("excluded")),
        "NICs at {} Gb/s": _joined(nic.get("gbps") for nic in active),
        "MTU {}": _joined(nic.get("mtu") for nic in active if not nic.get("excluded")),
        "IOMMU {}": _joined(nic.get("iommu") for nic in active),
        "BAR1 of {} MiB": _joined(gpu.get("bar1MiB") for gpu in gpus),
        "ACS redirect {}": redirects and ("on" if any(redirects) else "off"),
        "peermem {}": modules is not None and ("loaded" if "peer" in " ".join(modules) else "not loaded"),
        "rails at {}": _distances(placed, pairs) or status.get("distance"),
    }
    return Build(
        gpu=next((gpu["name"] for gpu in gpus if "name" in gpu), None),
        gpu_count=len(gpus),
        traits={trait: value for trait, value in values.items() if value},
        subnets=_subnets(placed, nics),
    )


def _joined(values: Iterable[object]) -> str:
    return "/".join(sorted({str(value) for value in values if value is not None}))


def _distances(gpus: list[Json], pairs: list[Json]) -> str:
    """Each GPU's farthest rail, as "PIX" or "PIX but NODE for GPU3"."""
    between = {(pair["gpu"], pair["nic"]): pair.get("distance") for pair in pairs}
    farthest = {}
    for index, gpu in enumerate(gpus):
        own = {between.get((gpu["pci"], rail)) for rail in gpu.get("rails", [])}
        if known := [distance for distance in DISTANCES if distance in own]:
            farthest[index] = known[-1]
    if not farthest:
        return ""
    usual = Counter(farthest.values()).most_common(1)[0][0]
    others = [f"{distance} for GPU{index}" for index, distance in farthest.items() if distance != usual]
    return f"{usual} but {' and '.join(others)}" if others else usual


def _subnets(gpus: list[Json], nics: list[Json]) -> dict[str, frozenset[int]]:
    subnet_of = {nic["name"]: nic["subnet"] for nic in nics if "subnet" in nic}
    users = defaultdict(set)
    for index, gpu in enumerate(gpus):
        for rail in subnet_of.keys() & gpu.get("rails", []):
            users[subnet_of[rail]].add(index)
    return {subnet: frozenset(indices) for subnet, indices in sorted(users.items())}
