"""It works, with a catch."""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import ROUTE_NAMES, Notice, Problem, Rule, nics_concerned, raw
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.observations import Attempt, Link
from gpurdma.model.vocabulary import ROUTES

_SMALL_BAR1_MIB = 256


def _far(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        for pair in machine.rails[gpu.pci]:
            if pair.distance in ("NODE", "SYS"):
                way = "between CPUs" if pair.distance == "SYS" else "through the CPU"
                message = f"GPU {gpu.pci} reaches its rail {pair.nic} only {way} ({pair.distance})."
                # Grace is built that way, and the GPU's link to its CPU is faster than PCIe.
                by_design = gpu.on_grace and pair.distance == "NODE"
                yield Notice("info" if by_design else "warning", message, [gpu.pci, pair.nic])


def _small_bar1(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        if gpu.bar1_mib and gpu.bar1_mib <= _SMALL_BAR1_MIB and not (gpu.on_grace or gpu.integrated):
            message = (
                f"GPU {gpu.pci} has a BAR1 of {gpu.bar1_mib} MiB, which caps all that jobs can register."
            )
            yield Notice("warning", message, [gpu.pci])


def _degraded(machine: Machine) -> Iterator[Notice]:
    links: dict[str, Link | None] = {gpu.pci: gpu.degraded_link for gpu in machine.gpus}
    links |= {pair.nic: machine.nic(pair).degraded_link for pairs in machine.rails.values() for pair in pairs}
    for device, link in links.items():
        if link:
            message = (
                f"The PCIe link of {device} runs at {link.speed:g} GT/s x{link.width}, "
                f"and could do {link.max_speed:g} GT/s x{link.max_width}."
            )
            yield Notice("warning", message, [device])


def _no_loopback(p: Problem) -> str | None:
    failed_early = p.grounds.source == "pair" and p.stage in ("load", "open", "connect")
    if p.grounds.source == "control" or failed_early:
        return (
            f"A loopback on {p.nic_name} fails before GPU memory is involved ({p.raw}), so it tests nothing."
        )
    return None


def _registration_only(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        for pair in machine.rails[gpu.pci]:
            for grounds in (machine.pair_grounds(gpu, pair, route) for route in ROUTES):
                if grounds.outcome is Outcome.REGISTERED:
                    message = (
                        f"A loopback on {pair.nic} fails with host memory too ({raw(grounds.attempt)}), "
                        "so GPU memory was only registered and no bytes were moved."
                    )
                    yield Notice("warning", message, [pair.nic])


def _passed(attempt: Attempt | None) -> bool:
    return bool(attempt and attempt.result == "ok")


def _allocators_differ(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        # Each comparison: what was tried, then the attempts on memory from cuMemAlloc and from cuMemCreate.
        comparisons = [("The dma-buf export", gpu.export, gpu.vmm_export)]
        comparisons += [
            (f"{ROUTE_NAMES[route]} with {pair.nic}", pair.attempt(route), pair.vmm.attempt(route))
            for pair in machine.rails[gpu.pci]
            if pair.vmm
            for route in ROUTES
        ]
        for what, plain, vmm in comparisons:
            for good, bad, names in (
                (plain, vmm, "cuMemAlloc cuMemCreate"),
                (vmm, plain, "cuMemCreate cuMemAlloc"),
            ):
                if _passed(good) and bad and bad.result == "failed":
                    works, fails = names.split()
                    message = f"{what} works on GPU {gpu.pci} for memory from {works}, not from {fails} ({raw(bad)})."
                    yield Notice("warning", message, [gpu.pci])


RULES = [
    Rule(
        "LoopbackUnavailable",
        "The control between two host buffers fails. If it cannot connect, registration alone passes; "
        "if it fails later, nothing is shown.",
        "Give a RoCE port an IP address, check the subnet manager, or use a newer rdma-core. Where the fabric "
        "forbids loopback, --accept-registration lets registration alone pass.",
        cause=_no_loopback,
        notices=_registration_only,
        devices=nics_concerned,
    ),
    Rule(
        "AllocatorsDiffer",
        "Only one of `cuMemAlloc` and `cuMemCreate` passes. `cuMemAlloc` decides the verdict.",
        "Use the allocator that works: NCCL_CUMEM_ENABLE=0 makes NCCL use cuMemAlloc, and 1 cuMemCreate. "
        "A newer GPU driver may mend the other.",
        notices=_allocators_differ,
    ),
    Rule(
        "FarTopology",
        "A rail is at NODE or SYS. Information on a GPU that NVLink-C2C joins to that CPU.",
        "Move the NIC or the GPU so that they share a PCIe switch. Otherwise expect less bandwidth, and see the "
        "advice: NCCL does not use GPUDirect this far by default.",
        notices=_far,
    ),
    Rule(
        "Bar1Small",
        "BAR1 is 256 MiB or less.",
        "Turn on Resizable BAR and Above 4G Decoding in the firmware. On a workstation GPU, switch from display "
        "to compute mode.",
        notices=_small_bar1,
    ),
    Rule(
        "LinkDegraded",
        "A PCIe link trained below what both of its ends support. A GPU's speed does not count, as it drops at idle.",
        "Reseat the card and its riser, and check the slot's bifurcation and speed in the firmware.",
        notices=_degraded,
    ),
]
