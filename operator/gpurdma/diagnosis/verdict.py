"""From the GPUs' outcomes to the node's path and its health."""

from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.conclusions import Finding, Verdict
from gpurdma.model.observations import Gpu
from gpurdma.model.vocabulary import CAPABLE_PATHS, DISTANCES, ROUTES, Network, NodePath, Route


def _all_pass(outcomes: list[Outcome]) -> bool | None:
    """Say whether all pass, or None if none fails and some are not known."""
    worst = min(outcomes)
    return None if worst is Outcome.UNKNOWN else worst.passed


def _beside_gpus(machine: Machine, route: Route) -> list[Outcome]:
    """List what else must pass: the rails of a virtual topology, and functions that may be GPUs."""
    outcomes = list(machine.rail_outcomes(route).values())
    if machine.host.unreadable_functions:
        outcomes.append(Outcome.UNKNOWN)
    return outcomes


def gpu_path(machine: Machine, gpu: Gpu) -> NodePath:
    """Give one GPU its own verdict."""
    if machine.awaits_nics:
        return "unknown"
    outcomes = machine.gpu_outcomes[gpu.pci]
    for route in ROUTES:
        if outcomes[route].passed:
            return route
    return "none" if max(outcomes.values()) is Outcome.FAIL else "unknown"


def healthy(machine: Machine, path: NodePath, findings: list[Finding]) -> bool | None:
    """Say whether the node is healthy. One that is neither capable nor shown to be broken gets None."""
    if path == "partial":
        return False
    faulty = any(finding.fault for finding in findings)
    if path in CAPABLE_PATHS:
        return not faulty
    if faulty and not machine.exempt_from_health:
        return False
    return None


def first_fault(findings: list[Finding]) -> str | None:
    """Name what makes a node unhealthy. On a `partial` node with no fault, that is why some GPUs fail."""
    faults = [finding for finding in findings if finding.fault]
    return next((finding.code for finding in faults or findings), None)


def network(machine: Machine) -> Network | None:
    """Name the kind of the node's rails, where all that tell theirs are of one kind."""
    kinds = {machine.nic(pair).network for pair in machine.rail_pairs} - {None}
    return kinds.pop() if len(kinds) == 1 else None


def verdict(machine: Machine) -> Verdict:
    """Decide the node's path. What comes from the findings, such as `reason` and `healthy`, is left out."""
    if not machine.gpus:
        if machine.observed.gpus is None or machine.host.excluded_gpus or machine.host.unreadable_functions:
            return Verdict()
        return Verdict(path="none", dmabuf=False, peermem=False, gpus_capable=0)
    if machine.awaits_nics:
        return Verdict()

    by_dmabuf = [outcomes["dmabuf"] for outcomes in machine.gpu_outcomes.values()]
    by_peermem = [outcomes["peermem"] for outcomes in machine.gpu_outcomes.values()]
    by_either = [max(outcomes.values()) for outcomes in machine.gpu_outcomes.values()]
    dmabuf = _all_pass(by_dmabuf + _beside_gpus(machine, "dmabuf"))
    peermem = _all_pass(by_peermem + _beside_gpus(machine, "peermem"))
    passing = [outcome for outcome in by_either if outcome.passed]

    path: NodePath = "unknown"
    if dmabuf:
        path = "dmabuf"
        passing = by_dmabuf
    elif peermem:
        path = "peermem"
        passing = by_peermem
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
