"""Makes the report from the agent's memory, and follows its faults from one report to the next."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil
from typing import NamedTuple, cast

from gpurdma.agent import coverage, faults
from gpurdma.agent.memory import AgentMemory, FaultRecord
from gpurdma.agent.storing import encode
from gpurdma.agent.watching.drops import without_flaps
from gpurdma.agent.watching.history import within_bounds
from gpurdma.agent.watching.watcher import Watcher
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.shortening import ROOMY_BYTES_IN_ALL, shorten, stored_bytes
from gpurdma.model.memory import AgentState, Kept
from gpurdma.model.observations import Attempt, Pair, has_worked
from gpurdma.model.resource import Status
from gpurdma.model.users import User
from gpurdma.model.vocabulary import ROUTES

_SKIPPED = Attempt(result="skipped")
_LEAST_HISTORY_BYTES = 3000


class Report(NamedTuple):
    """A status, with the memory that it was made from."""

    status: Status
    memory: AgentMemory


def observations(known: Status, memory: AgentMemory, watcher: Watcher, now: float) -> Status:
    """Give the devices and results as they are reported, with what watching holds against them."""
    shown = cast(Status, coverage.as_reported(known).observed)
    doubted = {record.seen.name for record in memory.boot.nics if record.is_in_doubt}
    return shown.but(
        nics=without_flaps(shown, watcher.between_flaps(now)),
        pairs=[_as_untested(pair) if pair.nic in doubted else pair for pair in shown.known_pairs],
        watched=watcher.watched(now) or None,
        baseline_set_aside=memory.set_aside,
    )


def _as_untested(pair: Pair) -> Pair:
    """Take a pair's passes away, and leave what speaks against it."""
    passed = [route for route in ROUTES if has_worked(pair.attempt(route))]
    return pair.but(**dict.fromkeys(passed, _SKIPPED))


def judge_with_past(
    observed: Status, records: Sequence[FaultRecord], wall: datetime, *, awaits_a_probe: bool
) -> tuple[Status, list[FaultRecord]]:
    """Judge the node as it is, follow its faults, and judge it again with their past if it has any."""
    judged = judge(observed)
    is_settling = judged.path == "unknown" and (awaits_a_probe or bool(observed.host.starting))
    followed = faults.follow(records, judged.findings, wall, is_settling=is_settling)
    if standing := faults.standing(followed, wall):
        judged = judge(observed.but(faults=standing))
    return judged, followed


def report_of(judged: Status, memory: AgentMemory, booted_at: float) -> Report:
    """Add to a verdict what the agent has served and asks for, and make it fit for storage."""
    status = judged.but(
        agent=_state(memory, booted_at),
        observed_probe_request=memory.served_request,
        observed_relearn_request=memory.served_relearn,
        observed_clear_request=memory.watching.served_clear_request,
        check_request=memory.watching.request,
    )
    return _fit_for_storage(status, memory)


def with_users(report: Report, users: list[User]) -> Report:
    """Add the pods to a report. The history gives way first, so that rates do not come and go with pods."""
    return _fit_for_storage(report.status.but(history=None), report.memory, users)


def _fit_for_storage(status: Status, memory: AgentMemory, users: list[User] | None = None) -> Report:
    history = memory.watching.history
    # It is rounded up, so that a counter which gains a digit changes nothing in the report.
    memory_bytes = ceil(len(encode(memory)) / 1000) * 1000
    history_bytes = sum(stored_bytes(entry.to_json()) + 1 for entry in history)
    user_bytes = sum(stored_bytes(user.to_json()) + 1 for user in users or ())
    kept_for_history = min(history_bytes, _LEAST_HISTORY_BYTES) if users else history_bytes
    status = shorten(status, memory_bytes + user_bytes + kept_for_history).but(users=users)
    room = ROOMY_BYTES_IN_ALL - memory_bytes - stored_bytes(status.to_json())
    if history_bytes > room:
        # Where every NIC is a rail of every GPU, even a shortened report leaves too little. The memory keeps it all.
        history = within_bounds(history, max(room, _LEAST_HISTORY_BYTES))
    return Report(status.but(last_heartbeat_time=None, history=history or None), memory)


def _state(memory: AgentMemory, booted_at: float) -> AgentState | None:
    """Say which GPUs wait for a test, for the checks and the commands that must know."""
    if not memory.waiting:
        return None
    spared = [gpu.gpu for gpu in memory.waiting if gpu.in_use]
    kept = [
        Kept(gpu=gpu.gpu, since=round(gpu.kept_since.timestamp() - booted_at))
        for gpu in memory.waiting
        if gpu.kept_since
    ]
    return AgentState(spared=spared or None, kept=kept or None)
