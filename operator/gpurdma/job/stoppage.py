"""Why a job stopped: which link dropped first, or which pod ended first, and who merely suffered from it.

When one end of a connection goes, every other process runs out of retries, and the errors look the same whether a
cable was cut or a pod was killed. Only the order of events tells the two apart.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from gpurdma.diagnosis.findings.rule import command
from gpurdma.job.answer import JobFinding
from gpurdma.job.incidents import NOTICED_WITHIN, Incident, incidents_of, retries_ran_out
from gpurdma.job.member import Ending, Member
from gpurdma.model.base import format_time
from gpurdma.model.text import counted, listed, natural

PEER_STOPPED: Final = "PeerStoppedAnswering"
INTERRUPTED: Final = "JobInterrupted"
OUT_OF_MEMORY: Final = "PodKilledForMemory"

_LONGEST_STALL: Final = timedelta(minutes=15)
"""With the highest NCCL_IB_TIMEOUT in use, retries run out about this long after their cause."""
_SAME_LOOK: Final = timedelta(seconds=30)
"""Agents look at different moments, so the order of two things that they saw this close together is not known."""
_LONGEST_REBOOT: Final = timedelta(minutes=30)
"""A node that crashed tells of its boot only once it is back."""
_CLOCKS_DIFFER: Final = timedelta(seconds=2)
_MOST_NAMES: Final = 4


class _Exit(NamedTuple):
    """A pod's ending."""

    member: Member
    ending: Ending


def _start_of_last_bout(times: Iterable[datetime | None]) -> datetime | None:
    """Find the first of the latest errors that follow each other closely. A job that restarts has earlier ones."""
    first = None
    for time in sorted(filter(None, times), reverse=True):
        if first and first - time > _LONGEST_STALL:
            break
        first = time
    return first


def _failure_times(members: Iterable[Member]) -> list[datetime]:
    return [ending.time for each in members for ending in each.life.endings if ending.cause == "failed"]


def _named_peers(members: Sequence[Member]) -> Counter[str]:
    """Count how many pods name each of the others as the peer that did not answer."""
    by_address: dict[str, list[Member]] = {}
    for member in members:
        for address in {*member.life.addresses, member.life.hostname}:
            by_address.setdefault(address, []).append(member)
    named: Counter[str] = Counter()
    for member in members:
        addresses = {peer for stall in member.logged.stalls for peer in stall.peers}
        named.update(
            {peer.name for address in addresses for peer in by_address.get(address, ())} - {member.name}
        )
    return named


def _first_exit(members: Sequence[Member], moment: datetime | None) -> _Exit | None:
    """Find the pod that ended first, before the others' errors and not because of its own loss of a peer.

    A container outlives its process for a while. So one that the errors name counts even if it ended just after them.
    """
    named = _named_peers(members)
    exits = []
    for member in members:
        grace = NOTICED_WITHIN if member.name in named else _CLOCKS_DIFFER
        for ending in member.life.endings:
            is_in_time = moment is None or moment - _LONGEST_STALL <= ending.time <= moment + grace
            was_ended_first = ending.was_forced and moment is not None and ending.time <= moment
            is_victim = member.logged.lost_a_peer and not was_ended_first and ending.cause != "memory"
            if is_in_time and not is_victim:
                exits.append(_Exit(member, ending))
    return min(exits, key=lambda each: each.ending.time, default=None)


def _incidents(members: Sequence[Member], moment: datetime | None) -> list[Incident]:
    """List the incidents of the pods that had started by that moment."""
    started = [member for member in members if moment is None or member.life.started <= moment]
    return [incident for member in started for incident in incidents_of(member)]


def _may_have_ended(ending: Ending, incident: Incident, time: datetime) -> bool:
    """Say whether an incident may be why a pod ended. One that the job had ridden out is not, nor one that followed."""
    latest = ending.time if ending.was_forced else ending.time + _SAME_LOOK
    if incident.fault and ending.cause != "memory":
        return ending.time - _LONGEST_STALL <= time <= latest
    return ending.time - (_SAME_LOOK if ending.was_forced else NOTICED_WITHIN) <= time <= latest


def _incidents_before(
    members: Sequence[Member], moment: datetime | None, first: _Exit | None
) -> list[Incident]:
    """List what broke on the nodes in time to be the cause, the earliest first. `first` is the pod that ended first."""
    dated = [(each.time, each) for each in _incidents(members, moment) if each.time]
    dated.sort(key=lambda pair: pair[0])
    if first:
        return [each for time, each in dated if _may_have_ended(first.ending, each, time)]
    if moment is None:
        return [each for _, each in dated]
    # A drop long before may have been ridden out, so one that is close to the errors goes first.
    close = [each for time, each in dated if abs(time - moment) <= NOTICED_WITHIN]
    return close or [each for time, each in dated if moment - _LONGEST_STALL <= time <= moment]


def _lasting_incidents(members: Sequence[Member], moment: datetime | None) -> list[Incident]:
    """List what was broken already or is found broken since, for a job that nothing nearer in time explains."""

    def counts(incident: Incident) -> bool:
        if incident.time is None or moment is None:
            return True
        if incident.fault:
            return incident.time <= moment
        is_of_whole_node = not incident.devices
        return is_of_whole_node and moment < incident.time <= moment + _LONGEST_REBOOT

    return list(filter(counts, _incidents(members, moment)))


def _victims(members: Sequence[Member], culprits: Sequence[Member], moment: datetime | None) -> list[str]:
    """Name the other pods that ran at that moment."""
    names = {member.name for member in culprits}

    def ran(member: Member) -> bool:
        if moment is None or member.logged.stalls:
            return True
        return member.life.started <= moment and (member.life.ended or moment) >= moment - NOTICED_WITHIN

    return [member.name for member in members if member.name not in names and member.node and ran(member)]


def _of_victims(victims: Sequence[str]) -> str:
    if not victims:
        return ""
    are = "is only a victim" if len(victims) == 1 else "are only victims"
    return f" {counted(len(victims), 'other pod')} {are}: {listed(victims, _MOST_NAMES)}."


def _fix_for(incident: Incident, *, is_shared: bool) -> str:
    history = command("kubectl", "gpurdma", "history", incident.node)
    if is_shared:
        return f"Look at the switch that these links share. {history} has the times."
    if incident.fault:
        return f"Start the job again without {incident.node}. For the node: {incident.fault.fix}"
    if not incident.devices:
        return f"Find out why {incident.node} went away: {history} has what it last saw. Then start the job again."
    return (
        f"Start the job again, as no report shows a fault there. If {history} shows that this has happened "
        "before, have the cable, the transceivers and the switch port looked at."
    )


def _blame_node(
    code: str, effect: str, incidents: Sequence[Incident], members: Sequence[Member], moment: datetime | None
) -> JobFinding:
    """Make the finding for a job that something on a node has stopped."""
    first = incidents[0]
    together = [
        each
        for each in incidents
        if each is first or (each.time and first.time and abs(each.time - first.time) <= _SAME_LOOK)
    ]
    nodes = list(dict.fromkeys(each.node for each in together))
    when = f"At {format_time(first.time)}, on" if first.time else "On"
    message = f"{when} {first.node}, {first.what}."
    if first.member.knows_devices or not first.devices:
        message += f" That cut off {first.member.name}, and {effect}."
    else:
        message += f" Nothing shows whether {first.member.name} used that device, but {effect}."
    if nodes[1:]:
        message += f" The like happened at about the same time on {listed(nodes[1:], _MOST_NAMES)}."
    culprits = list({each.member.name: each.member for each in together}.values())
    victims = _victims(members, culprits, moment)
    return JobFinding(
        code=code,
        severity="error",
        message=message + _of_victims(victims),
        fix=_fix_for(first, is_shared=len(nodes) > 2 and bool(first.devices)),
        devices=sorted({device for each in together for device in each.devices}, key=natural),
        nodes=nodes,
        pods=[member.name for member in culprits],
        victims=victims,
    )


def _blame_pod(effect: str, first: _Exit, members: Sequence[Member], moment: datetime | None) -> JobFinding:
    """Make the finding for a job that lost one of its pods. It names no node."""
    name = first.member.name
    victims = _victims(members, [first.member], moment)
    fixes = {
        "memory": f"Raise the memory limit of {name}, or lower what it needs.",
        "killed": f"Find out what ended it, with {command('kubectl', 'describe', 'pod', name)}.",
        "failed": f"Read the end of its log, with {command('kubectl', 'logs', name)}.",
        "done": "Have every rank wait for the others before it exits.",
    }
    return JobFinding(
        code=PEER_STOPPED,
        severity="error",
        message=f"{name} ended first: it {first.ending.how} at {format_time(first.ending.time)}, and {effect}. "
        f"No node is seen to be at fault.{_of_victims(victims)}",
        fix=fixes[first.ending.cause],
        pods=[name],
        victims=victims,
    )


def _blame_nobody(logged: JobFinding, members: Sequence[Member]) -> JobFinding:
    """Add to the logs' own finding that neither a link nor a pod went first, and whom the errors point at."""
    sentences = [
        logged.message,
        "No link of these pods is seen to have dropped, and none of them ended first.",
    ]
    if unreported := sorted({each.node.name for each in members if each.node and each.node.lapse}):
        sentences.append(f"There is no present report of {listed(unreported, _MOST_NAMES)}.")
    suspects = _named_peers(members).most_common(2)
    names_a_peer = any(stall.peers for member in members for stall in member.logged.stalls)
    steps = [
        "Test the links between the job's nodes with `kubectl gpurdma check`, in the job's traffic class."
    ]
    if any(cause.standing == "holds" for cause in logged.causes or ()):
        steps = [logged.fix]
    elif suspects and (len(suspects) == 1 or suspects[0][1] > suspects[1][1]):
        sentences.append(f"The peer that the errors name most is {suspects[0][0]}.")
        steps.insert(0, f"Read the log of {suspects[0][0]}, for a process that died or hung.")
    elif names_a_peer and not suspects:
        sentences.append("The peer is none of these pods.")
        steps.insert(
            0, "Explain the whole job if this is a part of one, or find out whether a pod was deleted."
        )
    return logged.but(message=" ".join(sentences), fix=" ".join(steps), nodes=[])


def _after_stalls(members: Sequence[Member], of_logs: JobFinding) -> JobFinding:
    """Find the cause of the stalls that the logs tell of."""
    stalled = [member for member in members if member.logged.stalls]
    logged = _start_of_last_bout(stall.time for member in stalled for stall in member.logged.stalls)
    moment = logged or _start_of_last_bout(_failure_times(stalled))
    effect = f"{counted(len(stalled), 'pod')} ran out of retries"
    if logged:
        effect += f" from {format_time(logged)} on"
    first = _first_exit(members, moment)
    if incidents := _incidents_before(members, moment, first):
        return _blame_node(PEER_STOPPED, effect, incidents, members, moment)
    if first:
        return _blame_pod(effect, first, members, moment)
    if incidents := _lasting_incidents(members, moment):
        return _blame_node(PEER_STOPPED, effect, incidents, members, moment)
    return _blame_nobody(of_logs, members)


def _without_logs(members: Sequence[Member]) -> JobFinding | None:
    """Find a node's incident just before retries ran out by the counters, or just before a pod failed.

    Every job that is killed or scaled down moves those counters, so they alone make no finding.
    """
    counted_at = _start_of_last_bout(time for member in members for time in retries_ran_out(member))
    failed_at = _start_of_last_bout(_failure_times(members))
    for code, moment, effect in [
        (PEER_STOPPED, counted_at, "the rails' counters show that connections ran out of retries"),
        (INTERRUPTED, failed_at, "the job failed then"),
    ]:
        if moment and (incidents := _incidents_before(members, moment, _first_exit(members, moment))):
            return _blame_node(code, effect, incidents, members, moment)
    return None


def _killed_for_memory(members: Sequence[Member]) -> Iterator[JobFinding]:
    """Note pods that ran out of memory, which their peers see as an error of the network."""
    kills = [
        _Exit(each, ending) for each in members for ending in each.life.endings if ending.cause == "memory"
    ]
    if kills:
        names = list(dict.fromkeys(kill.member.name for kill in kills))
        yield JobFinding(
            code=OUT_OF_MEMORY,
            severity="error" if any(kill.ending.is_over for kill in kills) else "info",
            message=f"{listed(names, _MOST_NAMES)} ran out of memory and was killed (OOMKilled), at "
            f"{format_time(min(kill.ending.time for kill in kills))}. Its peers see that as an error of the network.",
            fix="Raise the container's memory limit. Registered host memory and /dev/shm count towards it.",
            pods=names,
        )


def findings(members: Sequence[Member], of_logs: JobFinding | None) -> list[JobFinding]:
    """Say why the job stopped, where its logs or its nodes show that it did. `of_logs` is the logs' finding on stalls."""
    cause = _after_stalls(members, of_logs) if of_logs else _without_logs(members)
    return [*filter(None, [cause]), *_killed_for_memory(members)]
