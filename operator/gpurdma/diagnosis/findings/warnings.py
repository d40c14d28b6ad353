"""It works, with a catch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpurdma.diagnosis import breakage, siblings
from gpurdma.diagnosis.findings import steps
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
from gpurdma.model.observations import Attempt, Gpu, Pair
from gpurdma.model.vocabulary import MISMATCH, NO_GID, NO_RDMA_READ, ROUTES

_SMALL_BAR1_MIB = 256


def gpus_sending_through_a_peer(machine: Machine) -> set[str]:
    """Find the GPUs for which NCCL can send over NVLink to a GPU that is near a NIC (PXN)."""
    linked = {gpu.pci for gpu in machine.gpus if gpu.nvlink}
    has_near_rail = any(shares_switch(pair) for pair in machine.rail_pairs if pair.gpu in linked)
    return linked if has_near_rail else set()


def _is_far_by_design(gpu: Gpu, pair: Pair, through_a_peer: set[str]) -> bool:
    """Say whether the distance costs nothing. Grace's link to its GPU is faster than PCIe."""
    return (gpu.on_grace and pair.distance == "NODE") or gpu.pci in through_a_peer


def _far(machine: Machine) -> Iterator[Notice]:
    if machine.host.virtual_topology:
        return
    # A GPU whose own NIC is gone is not badly placed, and an integrated one has no other place.
    short = {shortage.gpu.pci for shortage in siblings.shortages(machine)}
    through_a_peer = gpus_sending_through_a_peer(machine)
    for gpu in machine.gpus:
        if gpu.pci in short or gpu.integrated:
            continue
        for pair in machine.rails[gpu.pci]:
            if pair.distance in ("NODE", "SYS"):
                way = "between CPUs" if pair.distance == "SYS" else "through the CPU"
                message = f"GPU {gpu.pci} reaches its rail {pair.nic} only {way} ({pair.distance})."
                by_design = _is_far_by_design(gpu, pair, through_a_peer)
                yield Notice("info" if by_design else "warning", message, [gpu.pci, pair.nic])


def _live_with_distance(machine: Machine, devices: Sequence[str]) -> str:
    """Say what jobs need. Nothing in a report shows that a nearer slot exists, so no card is to be moved."""
    through_a_peer = gpus_sending_through_a_peer(machine)
    distances = {
        pair.distance
        for gpu in steps.gpus_among(machine, devices)
        for pair in machine.rails[gpu.pci]
        if not _is_far_by_design(gpu, pair, through_a_peer)
    }
    if not distances:
        return "Leave it: the machine is built that way, and NVLink makes up for it."
    if has_efa(machine) and "SYS" not in distances:
        return "Leave it: the instance type is built that way."
    level = "SYS" if "SYS" in distances else "PHB"
    return (
        f"Set NCCL_NET_GDR_LEVEL={level} for jobs, as NCCL does not use GPUDirect this far by default. "
        "If that is no faster, leave it unset."
    )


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


def _widen_bar1(machine: Machine, _: Sequence[str]) -> str:
    whose = "the host's" if steps.in_virtual_machine(machine) else "the"
    return (
        f"Turn on Resizable BAR and Above 4G Decoding in {whose} firmware. "
        "If BAR1 stays small on a workstation GPU, switch that from display to compute mode."
    )


def _no_loopback(problem: RouteProblem) -> str | None:
    failed_early = problem.grounds.source == "pair" and problem.stage in ("load", "open", "connect")
    control = problem.nic.control if problem.nic else None
    if control and control.result == "failed" and control.stage in ("open", "register"):
        # A NIC that takes no host memory says nothing about the GPU's by refusing that too.
        failure = error_at_stage(control)
    elif problem.grounds.source == "control" or failed_early:
        failure = problem.error_at_stage
    else:
        return None
    return f"A loopback on {problem.nic_name} fails before GPU memory is involved ({failure}), so it tests nothing."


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


def _allow_loopback(machine: Machine, devices: Sequence[str]) -> str | None:
    nics = steps.nics_among(machine, devices)
    if not nics:
        return None
    nic = nics[0]
    named = steps.name_nics(nics)
    error = nic.control.error if nic.control else None
    accept = steps.setting(machine, "--accept-registration", "acceptRegistration")
    if breakage.may_be_used_up(machine.host, nic, machine.gpus):
        return f"Wait for the node's jobs to end, which may have used up the resources of {named}. If none runs, reboot."
    if error in (NO_RDMA_READ, "EOPNOTSUPP"):
        return f"Set {accept}, which lets registration alone pass: this kind of NIC cannot make the loopback."
    if nic.control and nic.control.stage in ("open", "register"):
        return f"Read what the NIC's driver logged, with {steps.kernel_log(machine, devices)}."
    if nic.network == "efa":
        return (
            "Give the node's security group an inbound and an outbound rule that name the group itself: "
            "0.0.0.0/0 does not cover EFA."
        )
    if nic.network == "infiniband":
        step = f"Have the subnet manager make {named} a full member of a partition."
    elif error == NO_GID or not nic.subnet:
        step = f"Give the network interface of {named} an IP address, or a VF if its PF is in switchdev mode."
    else:
        step = f"Check that a route leads from {named} to its own address in {nic.subnet}."
    return f"{step} If the fabric forbids loopback, {accept} lets registration alone pass."


class _Disagreement(NamedTuple):
    """A test that passes with the memory of only one allocator."""

    test: str
    plain_works: bool
    """It is cuMemAlloc's memory that passes."""
    failure: Attempt


def _disagreements(machine: Machine, gpu: Gpu) -> Iterator[_Disagreement]:
    """Find the tests of a GPU in which the allocators differ. Wrong bytes are another rule's."""
    tests = {"The dma-buf export": (gpu.export, gpu.vmm_export)}
    for pair in machine.rails[gpu.pci]:
        for route in ROUTES:
            vmm = pair.vmm.attempt(route) if pair.vmm else None
            tests[f"{ROUTE_NAMES[route]} with {pair.nic}"] = pair.attempt(route), vmm
    for test, (plain, vmm) in tests.items():
        if plain and vmm and {plain.result, vmm.result} == {"ok", "failed"}:
            failure = vmm if plain.result == "ok" else plain
            if failure.error != MISMATCH:
                yield _Disagreement(test, plain.result == "ok", failure)


def _allocators_differ(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        for test, plain_works, failure in _disagreements(machine, gpu):
            how = "cuMemAlloc, not from cuMemCreate" if plain_works else "cuMemCreate, not from cuMemAlloc"
            message = f"{test} works on GPU {gpu.pci} for memory from {how} ({error_at_stage(failure)})."
            yield Notice("warning", message, [gpu.pci])


def _choose_allocator(machine: Machine, devices: Sequence[str]) -> str:
    gpu = steps.gpus_among(machine, devices)[0]
    plain_works = next(_disagreements(machine, gpu)).plain_works
    if plain_works:
        step = "Set NCCL_CUMEM_ENABLE=0 for jobs, which makes NCCL use cuMemAlloc."
    else:
        step = "Set NCCL_CUMEM_ENABLE=1 for jobs, which makes NCCL use cuMemCreate."
    return f"{step} A newer GPU driver may mend the other allocator."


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
        first_step=_choose_allocator,
        notices=_allocators_differ,
    ),
    Rule(
        "FarTopology",
        "A rail is at NODE or SYS. Information on a GPU that NVLink joins to that CPU, or to a GPU with a near rail.",
        "Set NCCL_NET_GDR_LEVEL as the advice says: NCCL does not use GPUDirect this far by default. Expect less "
        "bandwidth than under one PCIe switch.",
        first_step=_live_with_distance,
        notices=_far,
    ),
    Rule(
        "Bar1Small",
        "BAR1 is 256 MiB or less.",
        "Turn on Resizable BAR and Above 4G Decoding in the firmware. On a workstation GPU, switch from display "
        "to compute mode.",
        first_step=_widen_bar1,
        notices=_small_bar1,
    ),
    Rule(
        "ArpFlux",
        "RoCE rails share a subnet, and neither `arp_ignore` nor `arp_filter` is set.",
        "Run `sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2`, and route each rail's traffic "
        "by its source address. If that does not help, give each rail a subnet of its own.",
        notices=_arp_flux,
    ),
    Rule(
        "VirtualTopology",
        "A VM shows its GPUs and NICs below no bridge, each alone or all on one bus. Every rail must then pass with "
        "some GPU.",
        "Give jobs the provider's topology file, in NCCL_TOPO_FILE.",
        notices=_virtual,
    ),
]
