"""From the GPUs' outcomes to the node's path."""

from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.conclusions import Verdict
from gpurdma.model.vocabulary import DISTANCES, NodePath


def _all_pass(outcomes: list[Outcome]) -> bool | None:
    worst = min(outcomes)
    return None if worst is Outcome.UNKNOWN else worst.passed


def verdict(machine: Machine) -> Verdict:
    """Without `reason` and `message`, which come from the findings."""
    if not machine.gpus:
        if machine.observed.gpus is None or machine.host.excluded_gpus:
            return Verdict()
        return Verdict(path="none", dmabuf=False, peermem=False, gpus_capable=0)
    if machine.awaits_nics:
        return Verdict()

    by_dmabuf = [machine.gpu_outcome(gpu, "dmabuf") for gpu in machine.gpus]
    by_peermem = [machine.gpu_outcome(gpu, "peermem") for gpu in machine.gpus]
    by_either = list(map(max, by_dmabuf, by_peermem))
    dmabuf, peermem = _all_pass(by_dmabuf), _all_pass(by_peermem)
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

    distances = [pair.distance for pairs in machine.rails.values() for pair in pairs if pair.distance]
    return Verdict(
        path=path,
        dmabuf=dmabuf,
        peermem=peermem,
        evidence=min(passing).evidence if passing else None,
        distance=max(distances, key=DISTANCES.index, default=None),
        gpus_capable=len(passing),
    )
