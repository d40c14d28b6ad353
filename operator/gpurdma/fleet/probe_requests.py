"""Asks agents for a probe, and follows their answers."""

import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from typing import Final

from gpurdma.fleet import exit_codes
from gpurdma.kube.api import REPORTS, Json, has_code, is_transient, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.base import format_time, now
from gpurdma.model.text import counted

REQUESTED: Final = "requested"
_WRITERS = 8
_SECONDS_BETWEEN_TRIES = 1


@dataclass(frozen=True)
class NodeAnswer:
    """What came of asking one node. Its fields are the keys of the command's JSON."""

    node: str
    result: str
    """A path once the agent has answered. Otherwise: requested, not asked, paused, no report or timed out."""
    reason: str = ""
    note: str = ""
    code: int = exit_codes.UNKNOWN


def ask(client: Client, nodes: list[str], timeout: float, *, relearn: bool = False) -> list[NodeAnswer]:
    """Put a new request into each node's report, and say for each node whether that worked.

    A server that is busy or away is tried again until the timeout. Where it refuses every node, that is raised.
    """
    request = f"{format_time(now())}-{secrets.token_hex(3)}"
    spec = {"probeRequest": request, "relearnRequest": request} if relearn else {"probeRequest": request}
    deadline = time.monotonic() + timeout
    answers: dict[str, NodeAnswer] = {}
    errors: dict[str, ClusterError] = {}

    def ask_one(node: str) -> None:
        if errors and time.monotonic() >= deadline:
            errors.setdefault(node, ClusterError("the time ran out before its turn"))
            return
        try:
            answers[node] = _put_request(client, node, spec)
        except ClusterError as error:
            errors[node] = error

    unasked = nodes
    with ThreadPoolExecutor(_WRITERS) as pool:
        while True:
            list(pool.map(ask_one, unasked))
            unasked = [node for node in unasked if node not in answers and is_transient(errors[node])]
            if not unasked or time.monotonic() + _SECONDS_BETWEEN_TRIES >= deadline:
                break
            time.sleep(_SECONDS_BETWEEN_TRIES)
    if not answers and not unasked:
        raise errors[nodes[0]]
    return [answers.get(node) or _not_asked(node, errors[node]) for node in nodes]


def _put_request(client: Client, node: str, spec: Json) -> NodeAnswer:
    try:
        report = client.patch(named(REPORTS, node), {"spec": spec})
    except ClusterError as error:
        if has_code(error, HTTPStatus.NOT_FOUND):
            return _no_report(node)
        raise
    if report["spec"].get("paused"):
        return _paused(node)
    return NodeAnswer(node, REQUESTED, code=exit_codes.PASSED)


def await_answers(
    client: Client, nodes: list[str], timeout: float, *, strict: bool = False
) -> Iterator[NodeAnswer]:
    """Yield one answer for each node, as they come. The agents go on while the API server is away, and so does this."""
    pending = set(nodes)
    if not pending:
        return
    note = "`kubectl gpurdma status` may say why"
    try:
        for node, report in client.follow(REPORTS, nodes, seconds=timeout):
            answer = _no_report(node) if report is None else answer_in(report, strict=strict)
            if answer and node in pending:
                pending.remove(node)
                yield answer
                if not pending:
                    return
    except ClusterError as error:
        if has_code(error, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        note = str(error)
    for node in sorted(pending):
        yield NodeAnswer(node, "timed out", note=note)


def answer_in(report: Json, *, strict: bool = False) -> NodeAnswer | None:
    """Read the answer from a report that was fetched after the request was made, if it has one yet.

    Whoever has asked again since then has asked for us too.
    """
    node = report["metadata"]["name"]
    spec = report.get("spec", {})
    status = report.get("status", {})
    if not spec.get("probeRequest"):
        return NodeAnswer(node, "no report", note="its report was replaced meanwhile: ask again")
    if status.get("observedProbeRequest") == spec["probeRequest"]:
        return _verdict(node, status, strict=strict)
    return _paused(node) if spec.get("paused") else None


def _verdict(node: str, status: Json, *, strict: bool) -> NodeAnswer:
    """Sum up a new verdict. A pass counts only as far as the GPUs were tested again."""
    path = status.get("path", "unknown")
    faults = [finding["code"] for finding in status.get("findings", []) if finding.get("fault")]
    mark = status.get("failedCheck")
    blames = [blame["code"] for blame in (mark, *mark.get("others", []))] if mark else []
    notes = []
    is_fresh = True
    if kept := status.get("agent", {}).get("kept"):
        notes.append(f"{counted(len(kept), 'GPU')} could not be tested, so this is the earlier result")
        is_fresh = False
    elif busy := status.get("agent", {}).get("spared"):
        notes.append(f"{counted(len(busy), 'GPU')} in use, so not tested again")
        is_fresh = len(busy) < len(status.get("gpus", []))
    if faults:
        notes.append(f"unhealthy: {', '.join(faults)}")
    code = exit_codes.of_node(path, faults, blames, strict=strict)
    if code == exit_codes.PASSED and not is_fresh:
        code = exit_codes.UNKNOWN
    return NodeAnswer(node, path, status.get("reason", ""), "; ".join(notes), code)


def _not_asked(node: str, error: ClusterError) -> NodeAnswer:
    return NodeAnswer(node, "not asked", note=str(error), code=exit_codes.ERROR)


def _no_report(node: str) -> NodeAnswer:
    return NodeAnswer(node, "no report", note="`kubectl gpurdma status` says why")


def _paused(node: str) -> NodeAnswer:
    return NodeAnswer(node, "paused", note="it is probed once spec.paused is false")
