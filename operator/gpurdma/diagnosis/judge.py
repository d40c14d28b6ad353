"""The one function from observations to conclusions."""

from gpurdma.diagnosis.advice import advice
from gpurdma.diagnosis.findings.collecting import findings
from gpurdma.diagnosis.findings.standing import with_their_past
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.verdict import first_fault, gpu_path, healthy, network, verdict
from gpurdma.model.conclusions import Condition, Finding, Verdict
from gpurdma.model.resource import Status

_NOT_PROBED = "NotProbed"


def _verified_message(machine: Machine, decided: Verdict, found: list[Finding]) -> str:
    """Describe a node whose every GPU passes through dma-buf."""
    count = len(machine.gpus)
    gpus = "The GPU" if count == 1 else f"All {count} GPUs"
    did = "moved bytes intact" if decided.evidence == "transfer" else "registered memory"
    sentences = [f"{gpus} {did} through dma-buf."]
    if left_out := machine.host.excluded_gpus:
        sentences.append(f"{len(left_out)} more were left out.")
    if kept := [gpu for gpu in machine.gpus if gpu.retest and gpu.retest.result == "failed"]:
        sentences.append(f"{len(kept)} could not be tested again since.")
    if faults := [finding.code for finding in found if finding.fault]:
        sentences.append(f"But the node is not healthy: {', '.join(faults)}.")
    return " ".join(sentences)


def _reason(machine: Machine, decided: Verdict, found: list[Finding]) -> tuple[str, str]:
    """Say why the node has its path, as a code and as a sentence."""
    if decided.path == "dmabuf":
        return "Verified", _verified_message(machine, decided, found)
    # Without a test there may be only passive findings, and those are not why the path is unknown.
    passive = decided.path == "unknown" and _nothing_tried(machine) and not machine.awaits_nics
    if found and (found[0].severity == "error" or not passive):
        return found[0].code, found[0].message
    return _NOT_PROBED, "Nothing has been tested yet."


def _nothing_tried(machine: Machine) -> bool:
    """Say whether the report holds no attempt at all."""
    if any(gpu.export for gpu in machine.gpus):
        return False
    return not any(pair.dmabuf or pair.peermem for pairs in machine.pairs.values() for pair in pairs.values())


def _conditions(status: Status, decided: Verdict) -> list[Condition]:
    """Set the condition Ready, and keep the others. Its time of transition stays while its status does."""
    ready = Condition(
        type="Ready",
        status="False" if decided.path == "unknown" else "True",
        reason=decided.reason or "",
        message=decided.message or "",
    )
    unchanged = [one for one in status.conditions if one.type == ready.type and one.status == ready.status]
    since = unchanged[0].last_transition_time if unchanged else None
    if since is None:
        since = max(filter(None, (status.last_heartbeat_time, status.last_probe_time)), default=None)
    others = [one for one in status.conditions if one.type != ready.type]
    return [ready.but(last_transition_time=since), *others]


def judge(status: Status) -> Status:
    """Draw every conclusion afresh from a report's observations."""
    machine = Machine(status)
    decided = verdict(machine)
    found = findings(machine, decided)
    if _nothing_tried(machine):
        # A view of the topology, or a report before its first probe: that is no fault of the node.
        found = [finding for finding in found if finding.code != _NOT_PROBED]
    found = with_their_past(found, status)
    reason, message = _reason(machine, decided, found)
    is_healthy = healthy(machine, decided.path, found)
    decided = decided.but(
        reason=reason,
        message=message,
        healthy=is_healthy,
        fault=first_fault(found) if is_healthy is False else None,
        network=network(machine),
    )
    return status.but(
        **{name: getattr(decided, name) for name in Verdict.model_fields},
        gpus=status.gpus and [gpu.but(path=gpu_path(machine, gpu)) for gpu in status.gpus],
        findings=found,
        advice=advice(machine, decided, found),
        conditions=_conditions(status, decided),
    )
