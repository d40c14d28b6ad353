"""It works, with a catch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpurdma.diagnosis import siblings
from gpurdma.diagnosis.findings.rule import (
    ROUTE_NAMES,
    Notice,
    RouteProblem,
    Rule,
    error_at_stage,
    has_efa,
    nics_concerned,
)
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.diagnosis.rails import shares_switch
from gpurdma.model.observations import Attempt
from gpurdma.model.vocabulary import MISMATCH, ROUTES

_SMALL_BAR1_MIB = 256


def gpus_sending_through_a_peer(machine: Machine) -> set[str]:
    """Find the GPUs for which NCCL can send over NVLink to a GPU that is near a NIC (PXN)."""
    linked = {gpu.pci for gpu in machine.gpus if gpu.nvlink}
    has_near_rail = any(shares_switch(pair) for pair in machine.rail_pairs if pair.gpu in linked)
    return linked if has_near_rail else set()


def _far(machine: Machine) -> Iterator[Notice]:
    if machine.host.virtual_topology:
        return
    # A GPU whose own NIC is gone is not badly placed.
    short = {shortage.gpu.pci for shortage in siblings.shortages(machine)}
    through_a_peer = gpus_sending_through_a_peer(machine)
    for gpu in machine.gpus:
        for pair in machine.rails[gpu.pci]:
            if pair.distance in ("NODE", "SYS") and gpu.pci not in short:
                way = "between CPUs" if pair.distance == "SYS" else "through the CPU"
                message = f"GPU {gpu.pci} reaches its rail {pair.nic} only {way} ({pair.distance})."
                # Grace is built that way, and the GPU's link to its CPU is faster than PCIe.
                by_design = (gpu.on_grace and pair.distance == "NODE") or gpu.pci in through_a_peer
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


def _no_loopback(problem: RouteProblem) -> str | None:
    failed_early = problem.grounds.source == "pair" and problem.stage in ("load", "open", "connect")
    if problem.grounds.source == "control" or failed_early:
        return (
            f"A loopback on {problem.nic_name} fails before GPU memory is involved "
            f"({problem.error_at_stage}), so it tests nothing."
        )
    return None


def _registration_only(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        for pair in machine.rails[gpu.pci]:
            for grounds in (machine.pair_grounds(gpu, pair, route) for route in ROUTES):
                if grounds.outcome is Outcome.REGISTERED:
                    message = (
                        f"A loopback on {pair.nic} fails with host memory too ({error_at_stage(grounds.attempt)}), "
                        "so GPU memory was only registered and no bytes were moved."
                    )
                    yield Notice("warning", message, [pair.nic])


def _disagreement(plain: Attempt | None, vmm: Attempt | None) -> str | None:
    """Say which allocator's memory alone passes, if one's does. Wrong bytes are another rule's."""
    if plain is None or vmm is None:
        return None
    if plain.result == "ok" and vmm.result == "failed" and vmm.error != MISMATCH:
        return f"from cuMemAlloc, not from cuMemCreate ({error_at_stage(vmm)})"
    if vmm.result == "ok" and plain.result == "failed" and plain.error != MISMATCH:
        return f"from cuMemCreate, not from cuMemAlloc ({error_at_stage(plain)})"
    return None


def _allocators_differ(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        disagreements = {"The dma-buf export": _disagreement(gpu.export, gpu.vmm_export)}
        for pair in machine.rails[gpu.pci]:
            for route in ROUTES:
                vmm = pair.vmm.attempt(route) if pair.vmm else None
                disagreements[f"{ROUTE_NAMES[route]} with {pair.nic}"] = _disagreement(
                    pair.attempt(route), vmm
                )
        for what, how in disagreements.items():
            if how:
                yield Notice("warning", f"{what} works on GPU {gpu.pci} for memory {how}.", [gpu.pci])


def _allow_loopback(machine: Machine, _: Sequence[str]) -> str | None:
    if not has_efa(machine):
        return None
    return (
        "Give the node's security group an inbound and an outbound rule that name the group itself: 0.0.0.0/0 "
        "does not cover EFA. On an EFA without RDMA read, --accept-registration (the chart's "
        "agent.acceptRegistration) lets registration alone pass."
    )


RULES = [
    Rule(
        "LoopbackUnavailable",
        "The control between two host buffers fails, so nothing is shown.",
        "Give a RoCE port an IP address, or a VF if its PF is in switchdev mode. On InfiniBand, check the subnet "
        "manager and the partition keys. Where the fabric forbids loopback, --accept-registration (the chart's "
        "agent.acceptRegistration) lets registration alone pass.",
        first_step=_allow_loopback,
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
