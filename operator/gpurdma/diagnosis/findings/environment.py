"""The probe's own surroundings kept it from testing."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis.findings import gpu_access, nic_access, steps
from gpurdma.diagnosis.findings.rule import (
    ROUTE_NAMES,
    Notice,
    RouteProblem,
    Rule,
    command,
    nics_concerned,
)
from gpurdma.diagnosis.outcomes import Machine, Outcome, interrupted
from gpurdma.model import vocabulary as words


def _activity(problem: RouteProblem) -> str:
    """Say what was being tested, as a part of a sentence."""
    if problem.grounds.source == "control":
        return f"the host-memory control on {problem.nic_name}"
    if problem.grounds.source == "gpu":
        return f"GPU {problem.gpu.pci}"
    return f"{ROUTE_NAMES[problem.route]} between GPU {problem.gpu.pci} and {problem.nic_name}"


def _starting(machine: Machine) -> Iterator[Notice]:
    if machine.awaits_nics:
        yield Notice(
            "warning", "The node has just booted, and a NIC is missing or down: there is no verdict yet."
        )


def _nothing_selected(machine: Machine) -> Iterator[Notice]:
    if not machine.gpus and machine.host.excluded_gpus:
        yield Notice("error", "The --gpu setting leaves out every GPU.", machine.host.excluded_gpus)
    elif machine.gpus and machine.nics and not machine.candidates:
        yield Notice("error", "The --nic setting leaves out every NIC.", list(machine.nics))


def _select_some(machine: Machine, _: Sequence[str]) -> str:
    kind = "nic" if machine.gpus else "gpu"
    return (
        f"Change {steps.setting(machine, f'--{kind}', f'{kind}s')} to match a device that this finding lists."
    )


def _errors(machine: Machine, devices: Sequence[str]) -> set[str | None]:
    """Gather the errors with which the tests of these devices ended."""
    attempts = [gpu.export for gpu in steps.gpus_among(machine, devices)]
    attempts += [nic.control for nic in steps.nics_among(machine, devices)]
    attempts += [
        pair.attempt(route) for pair in steps.rails_among(machine, devices) for route in words.ROUTES
    ]
    return {attempt.error for attempt in attempts if attempt}


def _timeout(problem: RouteProblem) -> str | None:
    if problem.error == words.WORKER_STUCK:
        return (
            f"GPU {problem.gpu.pci} was not tested: an earlier worker is stuck in the kernel beyond SIGKILL."
        )
    if problem.error == words.TIMEOUT and problem.grounds.outcome is Outcome.UNKNOWN:
        return (
            f"The test of {_activity(problem)} hung at {problem.stage or 'an unknown stage'}, and was killed."
        )
    return None


def _end_hang(machine: Machine, devices: Sequence[str]) -> str:
    log = steps.kernel_log(machine, devices)
    if words.WORKER_STUCK in _errors(machine, devices):
        return (
            f"Keep the output of {log}, and then drain the node and reboot it: nothing else ends that worker."
        )
    timeout = steps.setting(machine, "--timeout", "timeout")
    return f"Look for Xid, AER or firmware errors with {log}. If there are none, raise {timeout}."


def _crashed(problem: RouteProblem) -> str | None:
    if problem.grounds.attempt and interrupted(problem.grounds.attempt):
        return f"The test of {_activity(problem)} crashed ({problem.error_at_stage})."
    return None


def _explain_crash(machine: Machine, devices: Sequence[str]) -> str:
    if "SIGKILL" in _errors(machine, devices):
        where = " in the chart's agent.resources" if steps.in_chart(machine) else ""
        return f"Raise the container's memory limit{where}, which is the usual cause of SIGKILL."
    probe = command("gpurdma", "probe", "--verbose", "--gpu", steps.gpus_among(machine, devices)[0].pci)
    log = steps.kernel_log(machine, devices)
    return f"Run {probe} on the node for the worker's own output. If that shows nothing, see {log}."


def _port_unreadable(problem: RouteProblem) -> str | None:
    if problem.grounds.source == "untested" and problem.nic and problem.nic.port_error:
        return f"The state of {problem.nic.name} cannot be read ({problem.nic.port_error}), so its link may be down."
    return None


def _functions_unreadable(machine: Machine) -> Iterator[Notice]:
    for address in machine.host.unreadable_functions or []:
        message = f"sysfs does not tell what PCI function {address} is for, and the verdict may hang on it."
        yield Notice("error", message, [address])


def _not_probed(problem: RouteProblem) -> str | None:
    if problem.grounds.source != "untested" and not problem.gpu_unusable:
        return None
    if problem.nic:
        return f"GPU {problem.gpu.pci} has not been tested with {problem.nic.name}."
    return f"GPU {problem.gpu.pci} has not been tested."


def _probe(machine: Machine, _: Sequence[str]) -> str:
    return f"Run {steps.on_node(machine, 'reprobe')}." if steps.in_chart(machine) else "Run `gpurdma probe`."


RULES = [
    Rule(
        "NodeStarting",
        "A NIC is missing or down within the agent's wait after boot.",
        "Wait: the verdict comes when the NIC does, or when the wait after boot is over.",
        notices=_starting,
    ),
    Rule(
        "NothingSelected",
        "`--gpu` or `--nic` leaves out every device of its kind.",
        "Change the flag (the chart's agent.gpus or agent.nics) to match the devices that `gpurdma topo` lists.",
        first_step=_select_some,
        notices=_nothing_selected,
    ),
    Rule(
        "ProbeTimeout",
        "A call did not return in time, and the worker was killed.",
        "Look in the kernel log for Xid, AER or NIC firmware errors. If the machine is only slow, raise "
        "--timeout (the chart's agent.timeout). A worker that outlives SIGKILL needs a reboot.",
        first_step=_end_hang,
        cause=_timeout,
        always_warn=True,
    ),
    Rule(
        "ProbeCrashed",
        "The worker died in a call.",
        "Run `gpurdma probe --verbose` on the node for the worker's own output, and read the kernel log. "
        "SIGKILL usually means the container's memory limit.",
        first_step=_explain_crash,
        cause=_crashed,
        always_warn=True,
    ),
    *gpu_access.RULES,
    *nic_access.RULES,
    Rule(
        "SysfsUnreadable",
        "The probe may not read a rail's state, what kind a PCI function is, or which NIC a Data Direct function serves.",
        "Run as root, with the host's own /sys: only root may read a card's `vpd`.",
        cause=_port_unreadable,
        notices=_functions_unreadable,
        devices=nics_concerned,
    ),
    Rule(
        "NotProbed",
        "The report holds no attempt for a rail.",
        "Run `gpurdma probe`, or `kubectl gpurdma reprobe NODE`.",
        first_step=_probe,
        cause=_not_probed,
    ),
]
