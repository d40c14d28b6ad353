"""GPU memory registers and bytes do not move, or something failed for no cause that can be shown."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis import breakage
from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import (
    ROUTE_NAMES,
    Notice,
    RouteProblem,
    Rule,
    both_concerned,
    command,
    has_data_direct,
)
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Pair
from gpurdma.model.vendors import NVIDIA
from gpurdma.model.vocabulary import Route

_CALLS: dict[Route, str] = {"dmabuf": "ibv_reg_dmabuf_mr", "peermem": "ibv_reg_mr"}


def _failure(problem: RouteProblem) -> str:
    """Begin a sentence on a failed transfer."""
    return f"Transfers between GPU {problem.gpu.pci} and {problem.nic_name} fail ({problem.error_at_stage})"


def _data_direct_failed(problem: RouteProblem) -> str | None:
    if problem.grounds.source != "data-direct" or problem.error == words.MISMATCH:
        return None
    between = f"Data Direct between GPU {problem.gpu.pci} and {problem.nic_name}"
    if problem.grounds.outcome is Outcome.UNKNOWN:
        return f"{between} could not be tried: the probe's rdma-core lacks the call."
    how = (
        f"fails ({problem.error_at_stage})"
        if problem.error
        else "fails, and only the way through the CPU passes"
    )
    return f"{between} {how}. NCCL takes no other way."


def _mend_data_direct(machine: Machine, devices: Sequence[str]) -> str:
    errors = {pair.dmabuf.error for pair in steps.rails_among(machine, devices) if pair.dmabuf}
    if words.SYMBOL_MISSING in errors:
        return "Run the probe on rdma-core and pyverbs 55 or later."
    if "EOPNOTSUPP" in errors:
        step = f"Update the firmware and the driver of {steps.name_nics(steps.nics_among(machine, devices))}."
    else:
        step = "Run `rdma_topo check`, and set the IOMMU groups and ACS as it asks."
    return f"{step} Until then NCCL_IB_DATA_DIRECT=0 goes through the CPU."


def _acs_breaks(problem: RouteProblem) -> str | None:
    if not problem.transfer_failed or problem.pair_moves_bytes:
        return None
    if not (problem.pair and problem.pair.acs_redirect and problem.nic):
        return None
    # With no switch in common the traffic reaches the CPU anyway, and translation is the nearer cause.
    if problem.pair.distance not in words.SHARES_SWITCH and problem.nic.iommu == "translating":
        return None
    return f"{_failure(problem)}, and ACS on {', '.join(sorted(problem.pair.acs_redirect))} redirects them to the CPU."


def _acs_slows(machine: Machine) -> Iterator[Notice]:
    for pairs in machine.rails.values():
        for pair in pairs:
            if pair.acs_redirect and pair.distance in words.SHARES_SWITCH:
                bridges = sorted(pair.acs_redirect)
                message = (
                    f"ACS on {', '.join(bridges)} sends traffic between GPU {pair.gpu} and {pair.nic} "
                    "round by the CPU, although they share a switch."
                )
                yield Notice("warning", message, [pair.gpu, pair.nic, *bridges])


def _with_bridges(problem: RouteProblem) -> Sequence[str]:
    """Name the problem's GPU and NIC, and the bridges that redirect their traffic."""
    bridges = problem.pair.acs_redirect if problem.pair else None
    return [*both_concerned(problem), *(bridges or [])]


def _stop_redirect(machine: Machine, devices: Sequence[str]) -> str:
    if has_data_direct(machine):
        return (
            "Do not turn ACS off, as Data Direct needs it. `rdma_topo write-grub-acs` writes the values that this "
            "machine wants, and `rdma_topo check` confirms them after a reboot."
        )
    if steps.in_virtual_machine(machine):
        nics = steps.name_nics(steps.nics_among(machine, devices))
        return f"Have the host's owner turn on ATS for {nics}. A virtual machine needs ACS, and ATS gets past it."
    bridges = {bridge for pair in steps.rails_among(machine, devices) for bridge in pair.acs_redirect or []}
    option = command(f"pci=disable_acs_redir={';'.join(sorted(bridges))}")
    return f"Boot with {option}. If ACS stays on, turn it off in the firmware."


def _iommu(problem: RouteProblem) -> str | None:
    if not problem.transfer_failed or problem.pair_moves_bytes:
        return None
    # At `read` the writes have arrived, so addresses are being translated rightly.
    if problem.nic and problem.nic.iommu == "translating" and problem.stage != "read":
        return f"{_failure(problem)}, and the IOMMU translates that NIC's DMA."
    return None


def _stop_translation(machine: Machine, _: Sequence[str]) -> str:
    if any(breakage.passthrough_stops_cuda(machine.host, gpu) for gpu in machine.gpus):
        return (
            "Let the IOMMU translate: on Grace, passthrough stops all of CUDA before Linux 6.11. Read the kernel log "
            "for arm-smmu-v3 events, and run `rdma_topo check`. Passthrough can be tried on Linux 6.11 or later."
        )
    option = "iommu.passthrough=1" if machine.host.arch == "aarch64" else "iommu=pt"
    return f"Boot with {option}."


def _reads_fail(problem: RouteProblem) -> str | None:
    if problem.transfer_failed and problem.stage == "read":
        return f"{problem.nic_name} can write the memory of GPU {problem.gpu.pci} and cannot read it ({problem.error})."
    return None


def _allow_reads(machine: Machine, devices: Sequence[str]) -> str:
    far = any(pair.distance not in words.SHARES_SWITCH for pair in steps.rails_among(machine, devices))
    if far:
        return "Set NCCL_NET_GDR_READ=0 for jobs: this CPU passes only peer writes. Reads need a PCIe switch in common."
    return "Update the PCIe switch's and the NIC's firmware. Until then NCCL_NET_GDR_READ=0 keeps NCCL from reading."


def _arrived_wrong(pair: Pair, route: Route, where: str) -> str:
    return f"Bytes moved through {ROUTE_NAMES[route]} between GPU {pair.gpu} and {pair.nic} arrived wrong, {where}."


def _corrupted(problem: RouteProblem) -> str | None:
    if not (problem.transfer_failed and problem.error == words.MISMATCH and problem.pair):
        return None
    wrong = breakage.wrong_bytes(problem.machine.nic(problem.pair), problem.pair)
    # Wrong bytes through Data Direct fail the other route too.
    route = problem.route if problem.route in wrong else "dmabuf"
    return _arrived_wrong(problem.pair, route, wrong[route]) if route in wrong else None


def _all_wrong_bytes(machine: Machine) -> Iterator[Notice]:
    """Note all wrong bytes. They are a fault even if another finding names their cause, or the port is down."""
    for pair in machine.rail_pairs:
        for route, where in breakage.wrong_bytes(machine.nic(pair), pair).items():
            yield Notice("warning", _arrived_wrong(pair, route, where), [pair.gpu, pair.nic])


def _end_corruption(machine: Machine, devices: Sequence[str]) -> str:
    verify = steps.on_node(machine, "verify") if steps.in_chart(machine) else "`gpurdma probe`"
    nics = [
        nic
        for nic in steps.nics_among(machine, devices)
        if nic.control and nic.control.error == words.MISMATCH
    ]
    if nics and not steps.are_all_rails(machine, nics):
        return f"Have {steps.name_nics(nics)} replaced, as bytes go wrong there with no GPU involved. Then run {verify}."
    return (
        f"Drain the node, and look for AER, IOMMU and Xid errors with {steps.kernel_log(machine, devices)}. "
        f"If there are none, update the GPU's and the NIC's driver and firmware. Then run {verify}."
    )


def _registration_failed(problem: RouteProblem) -> str | None:
    if problem.stage == "export":
        return f"GPU {problem.gpu.pci} did not export a dma-buf ({problem.error_at_stage})."
    if problem.stage == "register":
        return (
            f"{_CALLS[problem.route]} on {problem.nic_name} failed "
            f"for the memory of GPU {problem.gpu.pci} ({problem.error_at_stage})."
        )
    return None


def _explain_registration(machine: Machine, devices: Sequence[str]) -> str:
    log = steps.kernel_log(machine, devices)
    gpu = steps.gpus_among(machine, devices)[0]
    attempts = [pair.attempt(route) for pair in machine.rails[gpu.pci] for route in words.ROUTES]
    if gpu.maker is NVIDIA and any(attempt and attempt.error == "ENOMEM" for attempt in attempts):
        use = command("nvidia-smi", "-q", "-d", "MEMORY", "-i", gpu.pci)
        return f"See with {use} whether BAR1 is full. If it is not, see {log}."
    return f"Read what the drivers logged at the time of the probe, with {log}."


def _transfer_failed(problem: RouteProblem) -> str:
    return f"{_failure(problem)} through {ROUTE_NAMES[problem.route]}."


def _explain_transfer(machine: Machine, devices: Sequence[str]) -> str:
    log = steps.kernel_log(machine, devices)
    if any(pair.acs_redirect is None for pair in steps.rails_among(machine, devices)):
        return f"Probe as root, so that ACS can be read: it is the usual cause. If it is off, see {log}."
    return f"Look for IOMMU, AER and Xid errors with {log}. If there are none, compare with `ib_write_bw`."


DATA_DIRECT_RULES = [
    Rule(
        "DataDirectFailed",
        "The NIC has a Data Direct function on the GPU's switch, and GPU memory does not pass through it. The pair "
        "fails on both paths, as NCCL would.",
        "Run `rdma_topo check`: the function and its GPU must share an IOMMU group, with ACS as it asks. Data Direct "
        "also needs recent NIC firmware, driver and rdma-core. Until then NCCL_IB_DATA_DIRECT=0 goes through the CPU.",
        first_step=_mend_data_direct,
        cause=_data_direct_failed,
        always_warn=True,
    )
]

RULES = [
    Rule(
        "AcsRedirect",
        "A port where the ways to a GPU and to its rail part redirects peer traffic: an error where transfers fail, "
        "else a warning for rails that share a switch.",
        "On bare metal, turn ACS off in the firmware or boot with pci=disable_acs_redir= and the finding's bridges. "
        "A virtual machine needs ACS: turn on ATS in the NIC instead.",
        cause=_acs_breaks,
        notices=_acs_slows,
        devices=_with_bridges,
        fault=True,
        first_step=_stop_redirect,
    ),
    Rule(
        "IommuTranslation",
        "Transfers fail while the IOMMU translates. A translating IOMMU with passing transfers is no fault.",
        "Boot with iommu=pt (iommu.passthrough=1 on Arm, but on Grace only from Linux 6.11), and probe again.",
        cause=_iommu,
        first_step=_stop_translation,
    ),
    Rule(
        "PeerReadsFail",
        "The NIC writes GPU memory and cannot read it.",
        "Some CPUs and bridges pass only peer writes. Put the GPU and the NIC under one switch, or update the "
        "firmware. Until then NCCL_NET_GDR_READ=0 keeps NCCL from reading.",
        first_step=_allow_reads,
        cause=_reads_fail,
        always_warn=True,
    ),
    Rule(
        "DataCorrupted",
        "A transfer completed, and the bytes differ, in any test of the pair. It outlasts a good retry and a reboot, "
        "and ends with `kubectl gpurdma verify`, or with a pass under a new part, kernel, driver or IOMMU setting.",
        "Keep jobs off this path. Look in the kernel log for AER, IOMMU and Xid errors, and update the GPU's "
        "and the NIC's driver and firmware. Then run `kubectl gpurdma verify NODE`.",
        first_step=_end_corruption,
        cause=_corrupted,
        notices=_all_wrong_bytes,
        fault=True,
    ),
]

LAST_RESORT_RULES = [
    Rule(
        "RegistrationFailed",
        "An export or a registration failed, and no known cause fits.",
        "Read the kernel log at the time of the probe. For ENOMEM, see BAR1 use in `nvidia-smi -q -d MEMORY`.",
        first_step=_explain_registration,
        cause=_registration_failed,
    ),
    Rule(
        "TransferFailed",
        "A transfer failed, and no known cause fits.",
        "Read the kernel log at the time of the probe, and compare with `ib_write_bw --use_cuda`. Where the "
        "report lacks acsRedirect, probe as root so that ACS can be read.",
        first_step=_explain_transfer,
        cause=_transfer_failed,
        always_warn=True,
    ),
]
