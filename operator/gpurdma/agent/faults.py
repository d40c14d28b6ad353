"""Follows each fault from report to report: since when it has stood, and whether it keeps returning.

A fault that returns within an hour counts until it has stayed away for ten minutes, so that it moves the label once.
"""

from collections.abc import Sequence
from datetime import datetime

from gpurdma.agent.memory import FaultRecord
from gpurdma.model.conclusions import Finding
from gpurdma.model.faults import HOLD, RETURN_WINDOW, StandingFault


def follow(
    records: Sequence[FaultRecord], findings: Sequence[Finding], now: datetime, *, is_settling: bool
) -> list[FaultRecord]:
    """Bring the records up to a report's findings.

    While the node `is_settling`, as after a boot, a fault that does not show is not taken for gone.
    """
    earlier = {record.code: record for record in records if not _is_forgotten(record, now)}
    followed = []
    for finding in findings:
        if finding.fault:
            followed.append(_seen_again(earlier.pop(finding.code, None), finding, now))
    for record in earlier.values():
        if record.gone_since is None and is_settling:
            followed.append(record.but(is_unseen=True))
        else:
            followed.append(record.but(gone_since=min(record.gone_since or now, now), is_unseen=False))
    return sorted(followed, key=lambda record: record.code)


def _is_forgotten(record: FaultRecord, now: datetime) -> bool:
    return record.gone_since is not None and now >= record.gone_since + RETURN_WINDOW


def _is_held(record: FaultRecord, now: datetime) -> bool:
    return record.has_returned and record.gone_since is not None and now < record.gone_since + HOLD


def _seen_again(record: FaultRecord | None, finding: Finding, now: datetime) -> FaultRecord:
    """Make the record of a fault that shows now. One of other devices is a new fault, and no return."""
    seen = FaultRecord(code=finding.code, since=now, message=finding.message, devices=finding.devices)
    if record is None:
        return seen
    if record.gone_since is None or _is_held(record, now):
        return seen.but(since=min(record.since, now), has_returned=record.has_returned)
    is_the_same = record.devices == finding.devices or not set(record.devices).isdisjoint(finding.devices)
    return seen.but(has_returned=is_the_same)


def standing(records: Sequence[FaultRecord], now: datetime) -> list[StandingFault]:
    """List the faults that count now, as the report has them."""
    faults = []
    for record in records:
        fault = StandingFault(code=record.code, since=record.since)
        if _is_held(record, now):
            faults.append(
                fault.but(gone_since=record.gone_since, message=record.message, devices=record.devices)
            )
        elif record.gone_since is None and not record.is_unseen:
            faults.append(fault)
    return faults


def without_holds(records: Sequence[FaultRecord]) -> list[FaultRecord]:
    """Forget the faults that are gone, and that those which stand have ever returned."""
    return [record.but(has_returned=False) for record in records if record.gone_since is None]
