"""Asking agents for a probe, and following their answers."""

import math
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus

from gpurdma.fleet.exit_codes import EXIT_CODES, code_for
from gpurdma.fleet.outliers import counted
from gpurdma.kube.api import REPORTS, ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.base import format_time, now

NOT_KNOWN = EXIT_CODES["unknown"]


@dataclass(frozen=True)
class Answer:
    node: str
    result: str
    """A path once the agent has answered. Otherwise: requested, paused, no report or timed out."""
    reason: str = ""
    note: str = ""
    code: int = NOT_KNOWN


def new_request() -> str:
    return f"{format_time(now())}-{secrets.token_hex(3)}"


def ask(client: Client, nodes: list[str], request: str) -> Iterator[Answer]:
    def ask_one(node: str) -> Answer:
        try:
            report = client.patch(named(REPORTS, node), {"spec": {"probeRequest": request}})
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return _no_report(node)
        return _paused(node) if report["spec"].get("paused") else Answer(node, "requested", code=0)

    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(ask_one, nodes)


def answer_in(report: Json) -> Answer | None:
    """For a report read after the request was made. Whoever asked again since then asked for us too."""
    node, spec, status = report["metadata"]["name"], report.get("spec", {}), report.get("status", {})
    if not spec.get("probeRequest"):
        return Answer(node, "no report", note="its report was replaced meanwhile: ask again")
    if status.get("observedProbeRequest") != spec["probeRequest"]:
        return _paused(node) if spec.get("paused") else None
    path = status.get("path", "unknown")
    faults = [finding["code"] for finding in status.get("findings", []) if finding.get("fault")]
    code = code_for(path, faults)
    notes = []
    if kept := status.get("agent", {}).get("kept"):
        notes.append(f"{counted(len(kept), 'GPU')} could not be tested, so this is the earlier result")
        code = code or NOT_KNOWN
    elif busy := status.get("agent", {}).get("spared"):
        notes.append(f"{counted(len(busy), 'GPU')} in use, so not tested again")
        if len(busy) >= len(status.get("gpus", [])):
            code = code or NOT_KNOWN
    if faults:
        notes.append(f"unhealthy: {', '.join(faults)}")
    return Answer(node, path, status.get("reason", ""), "; ".join(notes), code)


def await_answers(client: Client, nodes: list[str], timeout: float) -> Iterator[Answer]:
    """One answer for each node, as they come."""
    pending, deadline = set(nodes), time.monotonic() + timeout
    only = {"fieldSelector": f"metadata.name={nodes[0]}" if len(nodes) == 1 else None}
    note = "`kubectl gpurdma status` may say why"
    while pending and (left := deadline - time.monotonic()) > 0:
        try:
            for answer in _answers(client, only, pending, min(math.ceil(left), 60)):
                pending.remove(answer.node)
                yield answer
        except ClusterError as error:
            if isinstance(error, ApiError) and error.code in (401, 403, 404):
                raise
            # The agents go on while the API server is away, so a roll-out's check should too.
            if time.monotonic() + 1 >= deadline:
                note = str(error)
            time.sleep(1)
    yield from (Answer(node, "timed out", note=note) for node in sorted(pending))


def _answers(
    client: Client, only: dict[str, str | None], pending: set[str], seconds: int
) -> Iterator[Answer]:
    listed, version = client.collect(REPORTS, lambda item: (item["metadata"]["name"], answer_in(item)), only)
    known = dict(listed)
    for node in sorted(pending):
        if answer := known.get(node, _no_report(node)):
            yield answer
    if not pending:
        return
    for kind, report in client.watch(REPORTS, only, version, seconds):
        node = report["metadata"].get("name")
        if node in pending and (answer := _no_report(node) if kind == "DELETED" else answer_in(report)):
            yield answer
            if not pending:
                return


def _no_report(node: str) -> Answer:
    return Answer(node, "no report", note="`kubectl gpurdma status` says why")


def _paused(node: str) -> Answer:
    return Answer(node, "paused", note="it is probed once spec.paused is false")
