"""What the nodes saw of a job's GPUs and rails while its pods lived."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from gpurdma.job.member import Member
from gpurdma.model.conclusions import Finding
from gpurdma.model.counters import COUNTERS, name_of
from gpurdma.model.history import Entry
from gpurdma.model.resource import Status
from gpurdma.model.text import natural

NOTICED_WITHIN: Final = timedelta(minutes=2)
"""An agent dates a thing by the look at which it saw it, and clocks differ."""

_OF_A_GPU: Final = ("GpuLost", "GpuFaulty")
_BREAKING: Final = ("RailPortDown", "RailMissing", "LinkFlapping", "NicFaulty", "PcieErrors", *_OF_A_GPU)
"""The faults that stop a transfer. The others slow it, or keep it from starting."""
_GAVE_UP: Final = [name_of(path) for path, counter in COUNTERS.items() if counter.signal == "gave up"]


class Incident(NamedTuple):
    """Something on a pod's node that stops its transfers."""

    member: Member
    time: datetime | None
    """None where it has stood for an unknown time, or was found only afterwards."""
    devices: tuple[str, ...]
    what: str
    """A clause that starts with the device or the node."""
    fault: Finding | None = None
    """The node's fault, if it still stands."""

    @property
    def node(self) -> str:
        return self.member.node.name if self.member.node else ""


def is_after_life(member: Member, time: datetime | None) -> bool:
    ended = member.life.ended
    return bool(time and ended and time > ended + NOTICED_WITHIN)


def entries_of(member: Member) -> Iterator[Entry]:
    """Pick the entries of the node's history that fall in a pod's life, but for those on the devices of others."""
    status = member.status
    if status is None:
        return
    others = (
        {gpu.pci for gpu in status.known_gpus} | {nic.name for nic in status.known_nics}
    ) - member.devices
    for entry in status.history or ():
        in_life = entry.end >= member.life.started and not is_after_life(member, entry.time)
        if in_life and entry.device not in others:
            yield entry


def _moments(member: Member, entry: Entry) -> list[datetime]:
    """Give the first and the last time of an entry, as far as they fall in the pod's life."""
    times = sorted({entry.time, entry.end})
    return [time for time in times if time >= member.life.started and not is_after_life(member, time)]


def retries_ran_out(member: Member) -> Iterator[datetime]:
    """Find the times at which a counter of the pod's rails says that a connection gave up."""
    for entry in entries_of(member):
        if (
            member.has_gpu
            and entry.kind == "TransportErrors"
            and any(name in entry.message for name in _GAVE_UP)
        ):
            yield from _moments(member, entry)


def _is_breaking(finding: Finding, status: Status) -> bool:
    if finding.code == "FailedCheck" and status.failed_check:
        return any(
            blame.mode == "reach" or blame.code == "RailUnreachable" for blame in status.failed_check.blames
        )
    return finding.code in _BREAKING


def _broken(member: Member, code: str, named: Iterable[str]) -> tuple[str, ...]:
    """Pick the pod's devices that a fault has broken. That of a rail also names the GPU which the rail serves."""
    devices = member.gpus if code in _OF_A_GPU else member.devices - member.gpus
    return tuple(sorted(devices.intersection(named), key=natural))


def _standing(member: Member, status: Status) -> Iterator[Incident]:
    """Find the faults that stand on the pod's devices. A check marks a link only after it has broken."""
    for finding in status.findings:
        devices = _broken(member, finding.code, finding.devices)
        if finding.fault and devices and _is_breaking(finding, status):
            since = None if finding.code == "FailedCheck" else finding.since
            what = f"{', '.join(devices)} has the fault {finding.code}"
            yield Incident(member, since, devices, what, finding)


def _past(member: Member, entry: Entry) -> tuple[tuple[str, ...], str] | None:
    """Give the devices and the clause for an entry of the history, if it is one that stops transfers."""
    if entry.kind == "Boot":
        return (), "the node booted"
    if entry.kind == "LinkDown" and entry.device in member.devices:
        return (entry.device or "",), f"the link of {entry.device} went down"
    code = entry.message.partition(":")[0]
    if entry.kind == "FaultBegan" and code in _BREAKING:
        named = [entry.device] if entry.device else re.findall(r"\w(?:[\w:.]*\w)?", entry.message)
        if devices := _broken(member, code, named):
            return devices, f"{', '.join(devices)} had the fault {code}"
    return None


def incidents_of(member: Member) -> Iterator[Incident]:
    """Find all that could have stopped a pod's transfers, each with the fault that stands on the same device."""
    if member.node and (since := member.node.not_ready_since) and not is_after_life(member, since):
        yield Incident(member, since, (), "the node stopped being Ready")
    for nic in member.logged.ports_down if member.has_gpu else ():
        yield Incident(member, None, (nic,), f"the port of {nic} went down, as the pod's log says")
    if member.status is None:
        return
    standing = list(_standing(member, member.status))
    for entry in entries_of(member):
        if past := _past(member, entry):
            devices, what = past
            fault = next((each.fault for each in standing if set(each.devices) & set(devices)), None)
            yield from (Incident(member, time, devices, what, fault) for time in _moments(member, entry))
    yield from (each for each in standing if not is_after_life(member, each.time))
