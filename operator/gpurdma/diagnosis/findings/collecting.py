"""Gives each problem to its cause, and orders the findings: the reason for the verdict first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpurdma.diagnosis.findings.catalog import HARDWARE_RULES, RULES
from gpurdma.diagnosis.findings.rule import RouteProblem, Rule
from gpurdma.diagnosis.outcomes import Grounds, Machine, Outcome
from gpurdma.model.conclusions import Finding, Verdict
from gpurdma.model.text import clipped, natural
from gpurdma.model.vocabulary import GPU_BUSY, ROUTES, Route, Severity

_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
_INFO = _SEVERITIES.index("info")
_LONGEST_MESSAGE = 900


@dataclass(frozen=True, order=True)
class _Case:
    """One device's share in a finding. The least one speaks for it, and places it among the others."""

    aside: bool
    """It is not why the node has its path."""
    severity: int
    second_route: bool
    """It concerns peer memory alone, while the reason is what keeps the node from dma-buf."""
    rule: int
    position: int
    message: str
    devices: tuple[str, ...]


def _problems(machine: Machine) -> Iterator[RouteProblem]:
    for gpu in machine.gpus:
        rails = machine.rails[gpu.pci]
        for route in ROUTES:
            if own := machine.own_grounds(gpu, route):
                yield RouteProblem(machine, gpu, None, route, own)
            for pair in rails:
                grounds = machine.pair_grounds(gpu, pair, route)
                if not grounds.outcome.passed and grounds.source != "gpu":
                    yield RouteProblem(machine, gpu, pair, route, grounds)
                elif grounds.attempt and grounds.attempt.error == GPU_BUSY:
                    # The control needs no GPU, so what it found is known on a busy node too.
                    control = machine.nic(pair).control
                    if control and control.result == "failed":
                        yield RouteProblem(
                            machine, gpu, pair, route, Grounds(Outcome.UNKNOWN, "control", control)
                        )
        for pair in rails:
            # Mending the GPU's export would not be enough here, and that is worth knowing now.
            nic = machine.nic(pair)
            refusal = (
                nic.dmabuf_import if nic.dmabuf_import and nic.dmabuf_import.result == "failed" else None
            )
            if refusal and not nic.software and not nic.down and machine.own_grounds(gpu, "dmabuf"):
                yield RouteProblem(machine, gpu, pair, "dmabuf", Grounds(Outcome.FAIL, "pair", refusal))


def _severity(
    rule: Rule, problem: RouteProblem, outcomes: dict[Route, Outcome], *, decides: bool
) -> Severity:
    if rule.informs and rule.informs(problem):
        return "info"
    always = rule.always_warn or rule.fault
    if problem.route == "peermem" and outcomes["dmabuf"].passed and not (always or decides):
        return "info"
    if any(outcome.passed for outcome in outcomes.values()) or problem.machine.without_port:
        return "warning"
    return "error"


def _decides(verdict: Verdict, problem: RouteProblem, outcomes: dict[Route, Outcome]) -> bool:
    """Whether the problem is part of why the node has its path."""
    outcome, machine = problem.grounds.outcome, problem.machine
    if machine.without_port or machine.awaits_nics or outcome is not outcomes[problem.route]:
        return False
    if problem.route == "peermem" and outcomes["dmabuf"].passed:
        # This GPU has what it needs, unless another one fails dma-buf and peer memory is the node's last hope.
        return verdict.dmabuf is False and verdict.peermem is None
    if verdict.path == "peermem":
        return problem.route == "dmabuf"
    return outcome is (Outcome.UNKNOWN if verdict.path == "unknown" else Outcome.FAIL)


def _cases(machine: Machine, verdict: Verdict) -> Iterator[_Case]:
    outcomes = {gpu.pci: {route: machine.gpu_outcome(gpu, route) for route in ROUTES} for gpu in machine.gpus}
    rail_outcomes = {route: machine.rail_outcomes(route) for route in ROUTES}
    problems = list(_problems(machine))
    # A rail left untested because a worker died on the way is a consequence of that.
    disturbed = {p.gpu.pci for p in problems if p.grounds.outcome is Outcome.UNKNOWN and p.error}
    for position, problem in enumerate(problems):
        index, rule, message = next(
            (index, rule, message)
            for index, rule in enumerate(RULES)
            if rule.cause and (message := rule.cause(problem))
        )
        if rule.code == "NotProbed" and problem.gpu.pci in disturbed and not problem.error:
            continue
        own = outcomes[problem.gpu.pci]
        own = {
            route: min(own[route], rail_outcomes[route].get(problem.nic_name, own[route])) for route in ROUTES
        }
        decides = _decides(verdict, problem, own)
        yield _Case(
            aside=not decides,
            severity=_SEVERITIES.index(_severity(rule, problem, own, decides=decides)),
            second_route=problem.route == "peermem" and index >= HARDWARE_RULES,
            rule=index,
            position=position,
            message=message,
            devices=tuple(rule.devices(problem)),
        )
    for index, rule in enumerate(RULES):
        for position, notice in enumerate(rule.notices(machine) if rule.notices else ()):
            decides = rule.code == "NodeStarting" if machine.awaits_nics else notice.severity == "error"
            severity = _SEVERITIES.index(notice.severity)
            # Among equals a notice follows the failures, unless it is the verdict itself.
            yield _Case(
                not decides, severity, not decides, index, position, notice.message, tuple(notice.devices)
            )


def _finding(machine: Machine, verdict: Verdict, cases: list[_Case]) -> Finding:
    first, rule = cases[0], RULES[cases[0].rule]
    severity = min(case.severity for case in cases)
    counted = [case for case in cases if case is first or case.severity < _INFO or severity == _INFO]
    devices = sorted({device for case in counted for device in case.devices}, key=natural)
    more = len(devices) - len(set(first.devices))
    names_a_device = any(device in first.message for device in first.devices)
    others = f" Likewise for {more} more device{'s' * (more > 1)}." if more and names_a_device else ""
    message = clipped(first.message, _LONGEST_MESSAGE) + others
    may_settle = rule.settles_after_boot and machine.host.starting and verdict.path == "unknown"
    return Finding(
        code=rule.code,
        severity=_SEVERITIES[severity],
        fault=(rule.fault and severity != _INFO and not may_settle) or None,
        message=message,
        fix=rule.fix_for(machine),
        devices=devices,
    )


def findings(machine: Machine, verdict: Verdict) -> list[Finding]:
    by_rule: dict[int, list[_Case]] = {}
    ignored = machine.observed.ignored_findings or ()
    cases = [
        replace(c, severity=_INFO) if RULES[c.rule].code in ignored else c for c in _cases(machine, verdict)
    ]
    for case in sorted(cases):
        by_rule.setdefault(case.rule, []).append(case)
    return [_finding(machine, verdict, cases) for cases in by_rule.values()]
