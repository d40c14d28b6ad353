"""A library, a limit or a namespace kept the probe from testing a NIC."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis.breakage import memlock_refused
from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import (
    Notice,
    RouteProblem,
    Rule,
    command,
    nics_concerned,
)
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model import vocabulary as words

_QUEUE_PAIRS_MENDED_IN = dict.fromkeys(("bnxt_re", "bnxt_en"), "56.4")
"""The drivers whose provider can answer EOPNOTSUPP for any queue pair, each with the rdma-core that mends that."""
_OWN_PROVIDER = ("bnxt_re", "bnxt_en", "ionic", "ionic_rdma")
"""The drivers of which the vendor has a build with another ABI than mainline's."""


def _pyverbs_missing(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "control" and problem.stage == "load":
        return f"pyverbs could not be imported ({problem.error}), so no NIC was tested."
    return None


def _memlock(problem: RouteProblem) -> str | None:
    host = problem.machine.host
    attempt = problem.grounds.attempt
    if not attempt or problem.grounds.outcome is not Outcome.UNKNOWN:
        return None
    if not memlock_refused(host, attempt, host_memory=problem.grounds.source == "control"):
        return None
    limit = "" if host.memlock_bytes is None else f" is {host.memlock_bytes >> 10} KiB, and"
    return f"The probe's limit on locked memory{limit} kept it from using {problem.nic_name} ({problem.error_at_stage})."


def _raise_memlock(machine: Machine, _: Sequence[str]) -> str:
    if steps.in_chart(machine):
        return "Set LimitMEMLOCK=infinity for the container runtime's service, and restart it and the agent's pod."
    return "Run `ulimit -l unlimited` before the probe. If a container may not, grant it IPC_LOCK."


def _provider_mismatch(problem: RouteProblem) -> str | None:
    if problem.grounds.source != "control":
        return None
    nic = problem.nic
    rdma_core = steps.probes_rdma_core(problem.machine)
    if problem.error == words.NO_PROVIDER:
        abi = f", whose driver {nic.driver} has verbs ABI {nic.verbs_abi}" if nic and nic.verbs_abi else ""
        return f"No provider in {rdma_core} accepts {problem.nic_name}{abi}."
    is_unsupported = problem.stage == "open" and problem.error == "EOPNOTSUPP"
    if is_unsupported and nic and nic.driver in _QUEUE_PAIRS_MENDED_IN:
        return f"The provider in {rdma_core} cannot make a queue pair on {nic.name} (EOPNOTSUPP)."
    return None


def _match_provider(machine: Machine, devices: Sequence[str]) -> str:
    nic = steps.nics_among(machine, devices)[0]
    through = " (the chart's agent.extraVolumes)" if steps.in_chart(machine) else ""
    mount = f"mount the host's provider library and its libibverbs.d entry{through}"
    if nic.driver in _OWN_PROVIDER:
        mount += ": the vendor's own module works only with the library that comes with it"
    if nic.control and nic.control.error == "EOPNOTSUPP":
        wanted = f"rdma-core {_QUEUE_PAIRS_MENDED_IN.get(nic.driver or '')} or the newest release"
    else:
        wanted = "the ibverbs-providers of an rdma-core as new as the host's NIC driver"
    return f"Run the probe on {wanted}. If that does not help, {mount}."


def _nic_hidden(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "untested" and problem.nic and problem.nic.hidden:
        return f"The driver of {problem.nic.name} is bound, and its RDMA device is out of the probe's sight."
    if (
        problem.grounds.source == "control"
        and problem.stage == "open"
        and problem.error in words.NO_DEVICE_NODE
    ):
        return (
            f"{problem.nic_name} is listed in sysfs, and its device node cannot be opened ({problem.error})."
        )
    return None


def _hidden_with_result(machine: Machine) -> Iterator[Notice]:
    for pair in machine.rail_pairs:
        if machine.nic(pair).hidden and (pair.dmabuf or pair.peermem):
            yield Notice(
                "info", f"{pair.nic} is out of the probe's sight, and keeps its last result.", [pair.nic]
            )


def _show_nic(machine: Machine, devices: Sequence[str]) -> str:
    modules = machine.host.loaded_modules
    if "ib_core" in modules and "ib_uverbs" not in modules:
        return "Run `modprobe ib_uverbs`, which gives each NIC its device node."
    hidden = [nic.name for nic in steps.nics_among(machine, devices) if nic.hidden]
    if len(hidden) == len(devices):
        where = "" if steps.in_chart(machine) else " Otherwise run the probe on the host's network."
        return (
            f"Nothing, if a pod has the NIC: it can be tested when it returns.{where} "
            f"If its RDMA is off on purpose, {steps.leaving_out(machine, 'nic', hidden)}."
        )
    if steps.in_chart(machine):
        return "Delete the agent's pod, so that the next gets what the host has in /dev/infiniband."
    return "Map /dev/infiniband into the container, and run it privileged."


def _switched_off(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "untested" and problem.nic and problem.nic.admin_down:
        return f"The network interface of {problem.nic.name} is switched off, so the port was not tested."
    return None


def _switched_off_with_result(machine: Machine) -> Iterator[Notice]:
    for pair in machine.rail_pairs:
        if machine.nic(pair).admin_down and (pair.dmabuf or pair.peermem):
            yield Notice("info", f"{pair.nic} is switched off, and keeps its last result.", [pair.nic])


def _switch_on(machine: Machine, devices: Sequence[str]) -> str:
    nics = steps.nics_among(machine, devices)
    first = nics[0]
    if first.interface:
        step = f"Run {command('ip', 'link', 'set', 'dev', first.interface, 'up')}"
    else:
        step = f"Bring up the network interface of {first.name}"
    if len(nics) > 1:
        step += f", and likewise for {steps.name_nics(nics[1:])}"
    return f"{step}. If it is unused on purpose, {steps.leaving_out(machine, 'nic', devices)}."


RULES = [
    Rule(
        "PyverbsMissing",
        "pyverbs cannot be imported.",
        "Install the OS's python3-pyverbs, not pip's, and run gpurdma with that Python "
        "(`python3 -m venv --system-site-packages`).",
        cause=_pyverbs_missing,
        devices=nics_concerned,
    ),
    Rule(
        "MemlockTooLow",
        "The limit on locked memory stopped a registration or a queue.",
        "Raise the limit (`ulimit -l unlimited`, or LimitMEMLOCK=infinity for the container runtime), "
        "or grant IPC_LOCK.",
        first_step=_raise_memlock,
        cause=_memlock,
        devices=nics_concerned,
        always_warn=True,
    ),
    Rule(
        "RdmaProviderMismatch",
        "The device node opens, and libibverbs lists no such device. Or bnxt_re answers EOPNOTSUPP for a queue pair.",
        "Install ibverbs-providers, rebuild the image on an rdma-core as new as the host's NIC driver, or "
        "mount the host's provider library and its libibverbs.d entry (the chart's agent.extraVolumes). Broadcom's "
        "and AMD's own bnxt_re and ionic modules work only with the library that comes with them.",
        first_step=_match_provider,
        cause=_provider_mismatch,
        devices=nics_concerned,
    ),
    Rule(
        "RdmaDevicesHidden",
        "The NIC's driver is bound, and its device is in another namespace or not mapped into the container.",
        "Load ib_uverbs, and run privileged on the host's network with /dev/infiniband mapped. A NIC that was "
        "moved into a pod is tested when it returns. Leave out one whose RDMA is off with --nic '^NAME' (the "
        "chart's agent.nics).",
        first_step=_show_nic,
        cause=_nic_hidden,
        notices=_hidden_with_result,
        devices=nics_concerned,
    ),
    Rule(
        "PortAdminDown",
        "A RoCE rail's network interface is administratively down, as a CNI hands it back. That is no dead cable.",
        "Bring it up with `ip link set NAME up`, and it is tested. If it is unused on purpose, leave it out with "
        "--nic '^NAME' (the chart's agent.nics).",
        first_step=_switch_on,
        cause=_switched_off,
        notices=_switched_off_with_result,
        devices=nics_concerned,
    ),
]
