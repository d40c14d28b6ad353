"""From the GPUs' outcomes to the node's path and its health."""

from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.conclusions import Finding, Verdict
from gpurdma.model.observations import Gpu
from gpurdma.model.vocabulary import CAPABLE_PATHS, DISTANCES, ROUTES, NodePath, Route


def _all_pass(outcomes: list[Outcome]) -> bool | None:
    worst = min(outcomes)
    return None if worst is Outcome.UNKNOWN else worst.passed


def _beside_gpus(machine: Machine, route: Route) -> list[Outcome]:
    """What else must pass: GPUs that are not there to be tested, and the rails of a virtual topology."""
    absent = [Outcome.FAIL] * bool(machine.host.empty_gpu_slots)
    unread = [Outcome.UNKNOWN] * bool(machine.host.unreadable_functions)
    return [*absent, *unread, *machine.rail_outcomes(route).values()]


def gpu_path(machine: Machine, gpu: Gpu) -> NodePath:
    outcomes = {route: machine.gpu_outcome(gpu, route) for route in ROUTES}
    if machine.awaits_nics:
        return "unknown"
    failed: NodePath = "none" if max(outcomes.values()) is Outcome.FAIL else "unknown"
    return next((route for route in ROUTES if outcomes[route].passed), failed)


def healthy(machine: Machine, path: NodePath, findings: list[Finding]) -> bool | None:
    faulty = path == "partial" or any(finding.fault for finding in findings)
    if path in CAPABLE_PATHS:
        return not faulty
    exempt = machine.exempt_from_health and path != "partial"
    return False if faulty and not exempt else None


def verdict(machine: Machine) -> Verdict:
    """Without `reason`, `message` and `healthy`, which come from the findings."""
    if not machine.gpus:
        if machine.observed.gpus is None or machine.host.excluded_gpus or machine.host.unreadable_functions:
            return Verdict()
        return Verdict(path="none", dmabuf=False, peermem=False, gpus_capable=0)
    if machine.awaits_nics:
        return Verdict()

    by_dmabuf = [machine.gpu_outcome(gpu, "dmabuf") for gpu in machine.gpus]
    by_peermem = [machine.gpu_outcome(gpu, "peermem") for gpu in machine.gpus]
    by_either = list(map(max, by_dmabuf, by_peermem))
    dmabuf = _all_pass(by_dmabuf + _beside_gpus(machine, "dmabuf"))
    peermem = _all_pass(by_peermem + _beside_gpus(machine, "peermem"))
    passing = [outcome for outcome in by_either if outcome.passed]

    path: NodePath = "unknown"
    if dmabuf:
        path, passing = "dmabuf", by_dmabuf
    elif peermem:
        path, passing = "peermem", by_peermem
    elif passing and dmabuf is False and peermem is False:
        path = "partial"
    elif max(by_either) is Outcome.FAIL:
        path = "none"

    distances = [pair.distance for pair in machine.rail_pairs if pair.distance]
    return Verdict(
        path=path,
        dmabuf=dmabuf,
        peermem=peermem,
        evidence=min(passing).evidence if passing else None,
        distance=max(distances, key=DISTANCES.index, default=None),
        gpus_capable=len(passing),
    )
