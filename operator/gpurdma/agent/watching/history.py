"""Makes the history's entries, and keeps it short: repeats are merged, and no kind of entry crowds out the others."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Final

from gpurdma.model.history import MOST_BYTES, MOST_ENTRIES, Entry, Kind
from gpurdma.model.resource import Status
from gpurdma.model.text import clipped, listed, printable

CHECK_PASSED: Final = "A link check passed on every rail that it tried."

_MERGED_WITHIN: Final[dict[Kind, timedelta]] = {
    "LinkDown": timedelta(minutes=10),
    "Check": timedelta(hours=1),
    "Kernel": timedelta(hours=1),
    "LinkErrors": timedelta(hours=1),
    "TransportErrors": timedelta(hours=1),
}
"""How soon after its last time a thing is a repeat. The order of the other kinds tells a story, so none is merged."""
_ENDS_A_RUN_OF_PASSES: Final = ("Check", "Boot", "LinkDown", "FaultBegan")
_DROPPED_LAST: Final = ("FaultBegan", "FaultEnded", "Cleared")
_NEWEST_SPARED: Final = 10
"""Else a history that is full of old faults would take nothing new."""
_LARGEST_COUNT: Final = 1_000_000
_LONGEST_MESSAGE: Final = 200
_LONGEST_DEVICE: Final = 72
_FRAME: Final = '{"time":"2030-01-01T00:00:00Z","kind":,"device":,"message":},'
_REPEATS: Final = '"lastTime":"2030-01-01T00:00:00Z","count":1000000,'


def entry(time: datetime, kind: Kind, message: str, device: str | None = None, count: int = 1) -> Entry:
    """Make an entry that fits the report's bounds."""
    return Entry(
        time=time.replace(microsecond=0),
        kind=kind,
        device=device and clipped(printable(device), _LONGEST_DEVICE),
        count=min(count, _LARGEST_COUNT) if count > 1 else None,
        message=clipped(printable(message), _LONGEST_MESSAGE),
    )


def of_check(results: Sequence[tuple[str, str, bool, str | None]], wall: datetime) -> list[Entry]:
    """Tell how a check's links ended: one entry for each kind of failure, or one for a pass."""
    failed: dict[tuple[str, str | None], list[str]] = {}
    for check, nic, passed, error in results:
        if not passed:
            failed.setdefault((check, error), []).append(nic)
    if results and not failed:
        return [entry(wall, "Check", CHECK_PASSED)]
    told = []
    for (check, error), nics in failed.items():
        message = f"A transfer with another node failed ({error}) in the check {check}"
        if len(nics) == 1:
            told.append(entry(wall, "Check", f"{message}.", nics[0]))
        else:
            told.append(entry(wall, "Check", f"{message}, on {listed(nics, 4)}."))
    return told


def of_faults(
    told: Sequence[str], status: Status, unseen: Collection[str], wall: datetime
) -> tuple[list[str], list[Entry]]:
    """Give the codes of the faults that stand, and an entry for each that has begun or ended since those `told`.

    One that is `unseen`, as after a boot, has not ended.
    """
    findings = {finding.code: finding for finding in status.findings if finding.fault}
    standing = {*findings, *(code for code in told if code in unseen)}
    entries = [entry(wall, "FaultEnded", f"{code} has ended.") for code in told if code not in standing]
    for code, finding in findings.items():
        if code not in told:
            nics = [nic.name for nic in status.known_nics if nic.name in finding.devices]
            devices = nics or finding.devices
            device = devices[0] if len(devices) == 1 else None
            entries.append(entry(finding.since or wall, "FaultBegan", f"{code}: {finding.message}", device))
    return sorted(standing), entries


def with_entries(history: Sequence[Entry], news: Iterable[Entry]) -> list[Entry]:
    """Add entries to a history, which stays in order and within its bounds."""
    entries = list(history)
    for new in news:
        index = _repeated(entries, new)
        if index is None:
            entries.append(new)
        else:
            entries[index] = _merged(entries[index], new)
    return within_bounds(sorted(entries, key=lambda each: each.time))


def _repeated(entries: Sequence[Entry], new: Entry) -> int | None:
    """Find the entry that this one repeats. Routine passes are one entry, until something happens between them."""
    if new.kind not in _MERGED_WITHIN:
        return None
    is_pass = new.message == CHECK_PASSED
    for index in reversed(range(len(entries))):
        old = entries[index]
        if (old.kind, old.device, old.message) == (new.kind, new.device, new.message):
            return index if is_pass or abs(new.time - old.end) <= _MERGED_WITHIN[new.kind] else None
        if is_pass and old.kind in _ENDS_A_RUN_OF_PASSES:
            return None
    return None


def _merged(old: Entry, new: Entry) -> Entry:
    end = max(old.end, new.end)
    count = min((old.count or 1) + (new.count or 1), _LARGEST_COUNT)
    return old.but(last_time=end if end > old.time else None, count=count)


def _stored_bytes(each: Entry) -> int:
    """Measure an entry as it is stored, with its comma and with room for its repeats."""
    text = json.dumps([each.kind, each.device, each.message])
    # The API server spells out these three, in six characters each.
    escapes = 5 * sum(map(text.count, "<>&"))
    repeats = len(_REPEATS) if each.kind in _MERGED_WITHIN or each.count else 0
    return len(_FRAME) + len(text) + escapes + repeats


def within_bounds(history: Sequence[Entry], most_bytes: int = MOST_BYTES) -> list[Entry]:
    """Drop the entries that will be missed least, until the history fits."""
    entries = list(history)
    size = sum(map(_stored_bytes, entries))
    while len(entries) > MOST_ENTRIES or size > most_bytes:
        size -= _stored_bytes(entries.pop(_least_missed(entries)))
    return entries


def _least_missed(entries: Sequence[Entry]) -> int:
    """Choose the entry to drop: of the most frequent kind, the one that ended first. Faults go last."""
    kinds = Counter(each.kind for each in entries)
    oldest_first = sorted(range(len(entries)), key=lambda index: entries[index].end)
    candidates = oldest_first[:-_NEWEST_SPARED] or oldest_first
    others = [index for index in candidates if entries[index].kind not in _DROPPED_LAST]
    return max(others, key=lambda index: kinds[entries[index].kind], default=candidates[0])
