"""Gives each problem to its cause, and orders the findings: the reason for the verdict first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurdma.diagnosis.findings.catalog import HARDWARE_RULES, RULES
from gpurdma.diagnosis.findings.rule import Notice, RouteProblem, Rule, devices_of, likewise
from gpurdma.diagnosis.outcomes import Grounds, Machine, Outcome
from gpurdma.model.conclusions import Finding, Verdict
from gpurdma.model.observations import Gpu
from gpurdma.model.vocabulary import GPU_BUSY, ROUTES, Route, Severity

_GRAVEST_FIRST: tuple[Severity, ...] = ("error", "warning", "info")


class _Rank(NamedTuple):
    """Where a notice stands among the others. The least one of a rule speaks for its finding, and places it."""

    is_aside: bool
    """It is not why the node has its path."""
    severity: int
    comes_second: bool
    """It concerns peer memory alone, while the reason is what keeps the node from dma-buf. Or no attempt failed."""
    rule: int
    """The index of its rule in the catalog."""


def _route_problems(machine: Machine, gpu: Gpu, route: Route) -> Iterator[RouteProblem]:
    """Find what keeps a GPU itself, and each of its rails, from passing by one route."""
    if own := machine.own_grounds(gpu, route):
        yield RouteProblem(machine, gpu, None, route, own)
    for pair in machine.rails[gpu.pci]:
        grounds = machine.pair_grounds(gpu, pair, route)
        if not grounds.outcome.passed and grounds.source != "gpu":
            yield RouteProblem(machine, gpu, pair, route, grounds)
        elif grounds.attempt and grounds.attempt.error == GPU_BUSY:
            # The control needs no GPU, so what it found is known on a busy node too.
            control = machine.nic(pair).control
            if control and control.result == "failed":
                yield RouteProblem(machine, gpu, pair, route, Grounds(Outcome.UNKNOWN, "control", control))


def _problems_behind_the_gpus(machine: Machine, gpu: Gpu) -> Iterator[RouteProblem]:
    """Find the rails that would refuse a dma-buf even if the GPU's own problem were mended."""
    if not machine.own_grounds(gpu, "dmabuf"):
        return
    for pair in machine.rails[gpu.pci]:
        nic = machine.nic(pair)
        answer = nic.dmabuf_import
        if answer and answer.result == "failed" and not nic.software and not nic.down:
            yield RouteProblem(machine, gpu, pair, "dmabuf", Grounds(Outcome.FAIL, "pair", answer))


def _problems(machine: Machine) -> Iterator[RouteProblem]:
    """Find every route of a GPU or of a rail that did not pass."""
    for gpu in machine.gpus:
        for route in ROUTES:
            yield from _route_problems(machine, gpu, route)
        yield from _problems_behind_the_gpus(machine, gpu)


def _cause_of(problem: RouteProblem) -> tuple[int, str]:
    """Find the first rule that claims a problem, and give its index and its sentence. The last rule claims any."""
    return next(
        (index, message)
        for index, rule in enumerate(RULES)
        if rule.cause and (message := rule.cause(problem))
    )


def _severity(
    rule: Rule, problem: RouteProblem, outcomes: dict[Route, Outcome], *, decides: bool
) -> Severity:
    """Grade a problem by what is left to its GPU. `outcomes` has the GPU's outcome on each route."""
    if rule.informs and rule.informs(problem):
        return "info"
    route_is_spare = problem.route == "peermem" and outcomes["dmabuf"].passed
    if route_is_spare and not (rule.always_warn or rule.fault or decides):
        return "info"
    if any(outcome.passed for outcome in outcomes.values()) or problem.machine.without_port:
        return "warning"
    return "error"


def _decides(verdict: Verdict, problem: RouteProblem, outcomes: dict[Route, Outcome]) -> bool:
    """Say whether the problem is part of why the node has its path."""
    outcome = problem.grounds.outcome
    if problem.machine.without_port or problem.machine.awaits_nics or outcome is not outcomes[problem.route]:
        return False
    if problem.route == "peermem" and outcomes["dmabuf"].passed:
        # This GPU has what it needs, unless another one fails dma-buf and peer memory is the node's last hope.
        return verdict.dmabuf is False and verdict.peermem is None
    if verdict.path == "peermem":
        return problem.route == "dmabuf"
    if verdict.path == "unknown":
        return outcome is Outcome.UNKNOWN
    return outcome is Outcome.FAIL


def _ranked(
    machine: Machine, index: int, notice: Notice, *, decides: bool, comes_second: bool
) -> tuple[_Rank, Notice]:
    """Place a notice of the rule at this index. One whose code the user ignores becomes mere information."""
    ignored_codes = machine.observed.ignored_findings or []
    if RULES[index].code in ignored_codes:
        notice = replace(notice, severity="info")
    return _Rank(not decides, _GRAVEST_FIRST.index(notice.severity), comes_second, index), notice


def _of_problems(machine: Machine, verdict: Verdict) -> Iterator[tuple[_Rank, Notice]]:
    """Make a notice of each problem, in the words of its cause."""
    of_rails = {route: machine.rail_outcomes(route) for route in ROUTES}
    problems = list(_problems(machine))
    # A rail left untested because a worker died on the way is a consequence of that.
    disturbed = {one.gpu.pci for one in problems if one.grounds.outcome is Outcome.UNKNOWN and one.error}
    for problem in problems:
        index, message = _cause_of(problem)
        rule = RULES[index]
        if rule.code == "NotProbed" and problem.gpu.pci in disturbed and not problem.error:
            continue
        outcomes = {
            route: min(of_gpu, of_rails[route].get(problem.nic_name, of_gpu))
            for route, of_gpu in machine.gpu_outcomes[problem.gpu.pci].items()
        }
        decides = _decides(verdict, problem, outcomes)
        notice = Notice(_severity(rule, problem, outcomes, decides=decides), message, rule.devices(problem))
        comes_second = problem.route == "peermem" and index >= HARDWARE_RULES
        yield _ranked(machine, index, notice, decides=decides, comes_second=comes_second)


def _of_whole_machine(machine: Machine) -> Iterator[tuple[_Rank, Notice]]:
    """Gather what each rule notices without a failed attempt."""
    for index, rule in enumerate(RULES):
        if rule.notices is None:
            continue
        for notice in rule.notices(machine):
            decides = rule.code == "NodeStarting" if machine.awaits_nics else notice.severity == "error"
            # Among equals it follows the failures, unless it is the verdict itself.
            yield _ranked(machine, index, notice, decides=decides, comes_second=not decides)


def _finding(machine: Machine, verdict: Verdict, rule: Rule, notices: Sequence[Notice]) -> Finding:
    """Merge a rule's notices into one finding, for which the first one speaks."""
    first = notices[0]
    severity = min((notice.severity for notice in notices), key=_GRAVEST_FIRST.index)
    if severity != "info":
        notices = [first, *(notice for notice in notices if notice.severity != "info")]
    devices = devices_of(notices)
    names_a_device = any(device in first.message for device in first.devices)
    other_devices = len(devices) - len(set(first.devices)) if names_a_device else 0
    may_settle = rule.settles_after_boot and machine.host.starting and verdict.path == "unknown"
    merged = Notice(
        severity,
        likewise(first.message, other_devices, "device"),
        devices,
        code=rule.code,
        fault=rule.fault and severity != "info" and not may_settle,
        fix=rule.fix_for(machine, devices),
    )
    return merged.to_finding()


def findings(machine: Machine, verdict: Verdict) -> list[Finding]:
    """List one finding for each rule that has something to say, the reason for the verdict first."""
    ranked = [*_of_problems(machine, verdict), *_of_whole_machine(machine)]
    ranked.sort(key=lambda entry: entry[0])
    by_rule: dict[int, list[Notice]] = defaultdict(list)
    for rank, notice in ranked:
        by_rule[rank.rule].append(notice)
    return [_finding(machine, verdict, RULES[index], notices) for index, notices in by_rule.items()]
