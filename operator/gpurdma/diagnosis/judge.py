"""The one function from observations to conclusions."""

from gpurdma.diagnosis.advice import advice
from gpurdma.diagnosis.findings.collecting import findings
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.verdict import gpu_path, healthy, verdict
from gpurdma.model.conclusions import Condition, Finding, Verdict
from gpurdma.model.resource import Status

_NOT_PROBED = "NotProbed"


def _reason(machine: Machine, decided: Verdict, found: list[Finding]) -> tuple[str, str]:
    if decided.path == "dmabuf":
        count = len(machine.gpus)
        gpus = "The GPU" if count == 1 else f"All {count} GPUs"
        did = "moved bytes intact" if decided.evidence == "transfer" else "registered memory"
        left_out = len(machine.host.excluded_gpus or ())
        sentences = [f"{gpus} {did} through dma-buf."] + [f"{left_out} more were left out."] * bool(left_out)
        if faults := [finding.code for finding in found if finding.fault]:
            sentences.append(f"But the node is not healthy: {', '.join(faults)}.")
        return "Verified", " ".join(sentences)
    # Without a test there may be only passive findings, and those are not why the path is unknown.
    passive = decided.path == "unknown" and _nothing_tried(machine) and not machine.awaits_nics
    if found and (found[0].severity == "error" or not passive):
        return found[0].code, found[0].message
    return _NOT_PROBED, "Nothing has been tested yet."


def _nothing_tried(machine: Machine) -> bool:
    pairs = [pair for own in machine.pairs.values() for pair in own.values()]
    return not any(gpu.export for gpu in machine.gpus) and not any(p.dmabuf or p.peermem for p in pairs)


def _conditions(status: Status, decided: Verdict) -> list[Condition]:
    ready = Condition(
        type="Ready",
        status="False" if decided.path == "unknown" else "True",
        reason=decided.reason or "",
        message=decided.message or "",
    )
    before = next((c for c in status.conditions if c.type == ready.type and c.status == ready.status), None)
    since = before.last_transition_time if before else None
    since = since or max(filter(None, (status.last_heartbeat_time, status.last_probe_time)), default=None)
    return [ready.but(last_transition_time=since), *(c for c in status.conditions if c.type != ready.type)]


def judge(status: Status) -> Status:
    """The same observations, with every conclusion drawn afresh."""
    machine = Machine(status)
    decided = verdict(machine)
    found = findings(machine, decided)
    if _nothing_tried(machine):
        # A view of the topology, or a report before its first probe: that is no fault of the node.
        found = [finding for finding in found if finding.code != _NOT_PROBED]
    reason, message = _reason(machine, decided, found)
    decided = decided.but(reason=reason, message=message, healthy=healthy(machine, decided.path, found))
    return status.but(
        **{name: getattr(decided, name) for name in Verdict.model_fields},
        gpus=status.gpus and [gpu.but(path=gpu_path(machine, gpu)) for gpu in status.gpus],
        findings=found,
        advice=advice(machine, decided, found),
        conditions=_conditions(status, decided),
    )
