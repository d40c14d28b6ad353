"""Reads what a node is made of, in the terms by which it is compared with other nodes and with its own past."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from gpurdma.kube.api import Json
from gpurdma.model.vocabulary import DISTANCES

GPU_COUNT: Final = "{} GPUs"
NIC_COUNT: Final = "{} active NICs"
DRIVER: Final = "driver {}"
KERNEL: Final = "kernel {}"
FIRMWARE: Final = "firmware {}"


@dataclass(frozen=True)
class Build:
    """A node's hardware and software. What is not known is absent."""

    gpu: str | None
    """The GPUs' product name."""
    gpu_count: int
    traits: dict[str, str]
    """Each key is a phrase with a place for its value."""
    subnets: dict[str, frozenset[int]]
    """For each IPv4 subnet, the indices of the GPUs that have a rail in it."""
    port_rates: dict[str, float]
    """The rate of each rail's port that is up, by its PCI address and its port's number."""


def phrase(trait: str, value: str) -> str:
    """Put a value into its trait's phrase, as in "8 GPUs" or "1 GPU"."""
    if trait in (GPU_COUNT, NIC_COUNT) and value == "1":
        trait = trait.removesuffix("s")
    return trait.format(value)


def build_of(status: Json) -> Build:
    """Read a build from a stored status."""
    host = status.get("host", {})
    gpus = sorted(status.get("gpus", []), key=lambda gpu: gpu["pci"])
    nics = status.get("nics", [])
    pairs = status.get("pairs", [])
    active = [nic for nic in nics if nic.get("active") or nic.get("hidden")]
    # Such a VM gives its devices addresses in no fixed order, so a GPU's index is no place on the board.
    placed_gpus = [] if host.get("virtualTopology") else gpus
    traits = {
        GPU_COUNT: str(len(gpus)),
        NIC_COUNT: str(len(active)),
        "{} module": _joined(gpu.get("kernelModule") for gpu in gpus),
        DRIVER: _joined(gpu.get("driver") for gpu in gpus),
        KERNEL: host.get("kernel"),
        FIRMWARE: _joined(nic.get("firmware") for nic in nics if not nic.get("excluded")),
        "NICs at {} Gb/s": _joined(nic.get("gbps") for nic in active),
        "MTU {}": _joined(nic.get("mtu") for nic in active if not nic.get("excluded")),
        "{} PCIe bridges around the GPUs": _joined([host.get("gpuBridges")]),
        "IOMMU {}": _joined(nic.get("iommu") for nic in active),
        "BAR1 of {} MiB": _joined(gpu.get("bar1MiB") for gpu in gpus),
        "ACS redirect {}": _acs_redirect(pairs),
        "peermem {}": _peermem(host.get("modules")),
        "rails at {}": _distances(placed_gpus, pairs) or status.get("distance"),
    }
    return Build(
        gpu=next((gpu["name"] for gpu in gpus if "name" in gpu), None),
        gpu_count=len(gpus),
        traits={trait: value for trait, value in traits.items() if value},
        subnets=_subnets(placed_gpus, nics),
        port_rates=_port_rates(gpus, nics),
    )


def _joined(values: Iterable[object]) -> str:
    """Write the distinct values that are known, as in "1024/4096"."""
    return "/".join(sorted(_written(value) for value in set(values) if value is not None))


def _written(value: object) -> str:
    """Write a value so that 400.0 and 400 read alike. Each tool that saves JSON has its own habit."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _acs_redirect(pairs: list[Json]) -> str | None:
    redirects = [pair["acsRedirect"] for pair in pairs if "acsRedirect" in pair]
    if not redirects:
        return None
    return "on" if any(redirects) else "off"


def _peermem(modules: list[str] | None) -> str | None:
    if modules is None:
        return None
    return "loaded" if any("peer" in module for module in modules) else "not loaded"


def _distances(gpus: list[Json], pairs: list[Json]) -> str:
    """Describe each GPU's farthest rail, as "PIX" or "PIX but NODE for GPU3"."""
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


def _port_rates(gpus: list[Json], nics: list[Json]) -> dict[str, float]:
    """Give the rates of the rails' ports. A new driver may give them other names, so those are not the key."""
    rails = {rail for gpu in gpus for rail in gpu.get("rails", [])}
    live = [nic for nic in nics if nic["name"] in rails and nic.get("active") and nic.get("gbps")]
    return {f"{nic.get('pci', nic['name'])}/{nic['name'].partition(':')[2]}": nic["gbps"] for nic in live}


def _subnets(gpus: list[Json], nics: list[Json]) -> dict[str, frozenset[int]]:
    subnet_of = {nic["name"]: nic["subnet"] for nic in nics if "subnet" in nic}
    users = defaultdict(set)
    for index, gpu in enumerate(gpus):
        for rail in subnet_of.keys() & gpu.get("rails", []):
            users[subnet_of[rail]].add(index)
    return {subnet: frozenset(indices) for subnet, indices in sorted(users.items())}
