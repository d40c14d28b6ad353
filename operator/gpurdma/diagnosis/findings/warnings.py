"""It works, with a catch."""

from collections import defaultdict
from collections.abc import Iterator

from gpurdma.diagnosis import siblings
from gpurdma.diagnosis.findings.rule import (
    ROUTE_NAMES,
    Notice,
    RouteProblem,
    Rule,
    has_efa,
    nics_concerned,
    raw,
)
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.diagnosis.rails import shares_switch
from gpurdma.model.observations import Attempt, Gpu
from gpurdma.model.vocabulary import MISMATCH, ROUTES

_SMALL_BAR1_MIB = 256


def sends_through_a_peer(machine: Machine, gpu: Gpu) -> bool:
    """NCCL sends over NVLink to a GPU that is near a NIC (PXN)."""
    peers = [other for other in machine.gpus if other.nvlink] if gpu.nvlink else []
    return any(shares_switch(pair) for peer in peers for pair in machine.rails[peer.pci])


def _far(machine: Machine) -> Iterator[Notice]:
    if machine.host.virtual_topology:
        return
    # A GPU whose own NIC is gone is not badly placed.
    short = {shortage.gpu.pci for shortage in siblings.shortages(machine)}
    for gpu in machine.gpus:
        for pair in machine.rails[gpu.pci]:
            if pair.distance in ("NODE", "SYS") and gpu.pci not in short:
                way = "between CPUs" if pair.distance == "SYS" else "through the CPU"
                message = f"GPU {gpu.pci} reaches its rail {pair.nic} only {way} ({pair.distance})."
                # Grace is built that way, and the GPU's link to its CPU is faster than PCIe.
                by_design = (gpu.on_grace and pair.distance == "NODE") or sends_through_a_peer(machine, gpu)
                yield Notice("info" if by_design else "warning", message, [gpu.pci, pair.nic])


def _virtual(machine: Machine) -> Iterator[Notice]:
    if machine.host.virtual_topology:
        yield Notice("info", "This virtual machine hides its PCIe switches, so its distances say nothing.")


def _arp_flux(machine: Machine) -> Iterator[Notice]:
    on_subnet = defaultdict[str, dict[str, bool]](dict)
    for nic in map(machine.nic, machine.rail_pairs):
        if nic.subnet:
            on_subnet[nic.subnet][nic.name] = bool(nic.answers_any_arp)
    for subnet, rails in on_subnet.items():
        if len(rails) > 1 and any(rails.values()):
            message = f"The rails on {subnet} answer ARP for each other, so a peer can reach the wrong one."
            yield Notice("warning", message, list(rails))


def _small_bar1(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        small = gpu.bar1_mib and gpu.bar1_mib <= _SMALL_BAR1_MIB
        if small and gpu.maker.runtime and not (gpu.on_grace or gpu.integrated):
            message = (
                f"GPU {gpu.pci} has a BAR1 of {gpu.bar1_mib} MiB, which caps all that jobs can register."
            )
            yield Notice("warning", message, [gpu.pci])


def _no_loopback(p: RouteProblem) -> str | None:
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
                if _passed(good) and bad and bad.result == "failed" and bad.error != MISMATCH:
                    works, fails = names.split()
                    message = f"{what} works on GPU {gpu.pci} for memory from {works}, not from {fails} ({raw(bad)})."
                    yield Notice("warning", message, [gpu.pci])


RULES = [
    Rule(
        "LoopbackUnavailable",
        "The control between two host buffers fails, so nothing is shown.",
        "Give a RoCE port an IP address, or a VF if its PF is in switchdev mode. On InfiniBand, check the subnet "
        "manager and the partition keys. Where the fabric forbids loopback, --accept-registration (the chart's "
        "agent.acceptRegistration) lets registration alone pass.",
        special_fix=(
            has_efa,
            "Give the node's security group an inbound and an outbound rule that name the group itself: 0.0.0.0/0 "
            "does not cover EFA. On an EFA without RDMA read, --accept-registration (the chart's "
            "agent.acceptRegistration) lets registration alone pass.",
        ),
        cause=_no_loopback,
        notices=_registration_only,
        devices=nics_concerned,
    ),
    Rule(
        "AllocatorsDiffer",
        "Only one of `cuMemAlloc` and `cuMemCreate` passes. `cuMemAlloc` decides the verdict, unless bytes arrive wrong.",
        "Use the allocator that works: NCCL_CUMEM_ENABLE=0 makes NCCL use cuMemAlloc, and 1 cuMemCreate. "
        "A newer GPU driver may mend the other.",
        notices=_allocators_differ,
    ),
    Rule(
        "FarTopology",
        "A rail is at NODE or SYS. Information on a GPU that NVLink joins to that CPU, or to a GPU with a near rail.",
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
        "ArpFlux",
        "RoCE rails share a subnet, and neither `arp_ignore` nor `arp_filter` is set.",
        "Give each rail a subnet of its own. Or set the sysctls net.ipv4.conf.all.arp_ignore=1 and arp_announce=2, "
        "and route each rail's traffic by its source address.",
        notices=_arp_flux,
    ),
    Rule(
        "VirtualTopology",
        "A VM shows its GPUs and NICs below no bridge, each alone or all on one bus. Every rail must then pass with "
        "some GPU.",
        "Nothing is wrong with the node. Jobs need the provider's topology file, in NCCL_TOPO_FILE.",
        notices=_virtual,
    ),
]
