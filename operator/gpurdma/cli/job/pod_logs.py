"""Streams a pod's logs into the log reader, those of containers that have ended or restarted too."""

import re
import threading
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from itertools import takewhile

from gpurdma.job.fetch import namespaced
from gpurdma.job.life import container_statuses
from gpurdma.job.logged import PodLogs
from gpurdma.job.logs.reading import Log, read_log
from gpurdma.job.logs.windows import CompressedLogError
from gpurdma.kube.api import ApiError, Json
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.text import clipped


def _refusal(error: ClusterError) -> str:
    """Say why a log was not given, in words that are the same for every pod that it happened to."""
    if isinstance(error, ApiError) and error.code == HTTPStatus.FORBIDDEN:
        return "you may not read it (get on pods/log)"
    if isinstance(error, ApiError) and error.code == HTTPStatus.NOT_FOUND:
        return "the pod or its node is gone"
    # A clause with a quotation or a number names the pod or its node's address.
    *context, cause = str(error).split(": ")
    general = [clause for clause in context if not re.search(r'["0-9]', clause)]
    return clipped(": ".join([*general, cause]), 200)


def _chunks(
    client: Client, pod: Json, containers: Sequence[str], query: Json, unseen: list[str]
) -> Iterator[bytes]:
    """Yield the logs of these containers one after another. What was read before a refusal still counts."""
    path = namespaced("/api/v1", pod["metadata"]["namespace"], "pods", pod["metadata"]["name"])
    for name in containers:
        try:
            with client.stream(f"{path}/log", {"container": name, "timestamps": "true", **query}) as pieces:
                yield from pieces
        except ClusterError as error:
            unseen.append(f"its log: {_refusal(error)}")
        yield b"\n"


def read(client: Client, pod: Json, containers: Sequence[str], is_over: threading.Event) -> PodLogs:
    """Read the present and the previous log of these containers, until nobody waits for them."""
    statuses = container_statuses(pod)
    has_begun = pod["spec"].get("nodeName") and pod["status"].get("phase") != "Pending"
    present = [
        name for name in containers if has_begun and "waiting" not in statuses.get(name, {}).get("state", {})
    ]
    restarted = [name for name in containers if "terminated" in statuses.get(name, {}).get("lastState", {})]
    unseen: list[str] = []

    def read_all(names: Sequence[str], query: Json) -> Log:
        try:
            chunks = _chunks(client, pod, names, query, unseen)
            return read_log(takewhile(lambda _: not is_over.is_set(), chunks))
        except CompressedLogError:
            unseen.append("its log: it is not text")
            return Log()

    present_log = read_all(present, {})
    previous_log = read_all(restarted, {"previous": "true"})
    return PodLogs(present_log, previous_log, tuple(dict.fromkeys(unseen)))
