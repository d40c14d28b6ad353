"""The node's report on the API server: reading it, creating it and writing its status."""

import logging
from copy import deepcopy
from http import HTTPStatus
from typing import Any, cast

from pydantic import ValidationError

from gpurdma.kube.api import METADATA, NODES, REPORTS, ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.base import format_time, now
from gpurdma.model.labels import driver_is_changing
from gpurdma.model.resource import Spec, Status
from gpurdma.model.vocabulary import API_VERSION, KIND

log = logging.getLogger(__name__)

_HEARTBEAT = "lastHeartbeatTime"
_DRIFTING = {"lastProbeTime", "probedAt", "measuredAt", "message", "fix"}
"""Times, and sentences that quote figures."""
_RATE_NOISE = 0.05


class StoredReport:
    """The agent's copy of its GpuRdmaCapability, and the calls that change it."""

    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node, self._path = client, node, named(REPORTS, node)
        self._node_uid = self._refused_uid = ""
        self._stored: Json | None = None
        # What was sent, and what the server made of it. They differ where an older CRD prunes a field.
        self.sent: Json = {}
        self._accepted: Json = {}
        self.driver_changing = False

    @property
    def spec(self) -> Spec:
        """What was asked of an earlier Node of this name does not hold for this one."""
        if self._stored is None or self._owner not in (None, self._node_uid):
            return Spec()
        return Spec.model_validate(self._stored.get("spec", {}))

    @property
    def version(self) -> str | None:
        return self._stored["metadata"]["resourceVersion"] if self._stored else None

    @property
    def missing(self) -> bool:
        """There is none, or it has yet to be adopted."""
        uid = self._stored and self._stored["metadata"]["uid"]
        return not uid or (self._owner != self._node_uid and uid != self._refused_uid)

    @property
    def overwritten(self) -> bool:
        """As when the operator took the agent for silent."""
        return _content(self._stored) != self._accepted

    @property
    def _owner(self) -> str | None:
        owners = (self._stored or {}).get("metadata", {}).get("ownerReferences", [])
        return next((owner["uid"] for owner in owners if owner["kind"] == "Node"), None)

    def resume(self) -> Status:
        self.read()
        self.sent = self._accepted = _content(self._stored)
        return readable_part(self.sent)

    def read(self) -> None:
        self._stored = self._client.find(self._path)
        self.read_node()

    def read_node(self) -> None:
        if (node := self._client.find(named(NODES, self._node), METADATA)) is None:
            raise ClusterError(f"there is no node named {self._node}")
        self._node_uid = node["metadata"]["uid"]
        self.driver_changing = driver_is_changing(node["metadata"].get("labels", {}))

    def write(self, status: Json) -> None:
        """One small patch where only the heartbeat is due, and otherwise the whole status."""
        if status == self.sent and not self.missing and not self.overwritten:
            self.beat()
            return
        if self._stored is None:
            self._create()
        replacement = [{"op": "add", "path": "/status", "value": status | _heartbeat()}]
        self._stored = self._client.patch(f"{self._path}/status", replacement)
        self.sent, self._accepted = status, _content(self._stored)
        if self.missing:
            self._adopt(self._stored["metadata"]["uid"])

    def beat(self) -> None:
        self._stored = self._client.patch(f"{self._path}/status", {"status": _heartbeat()})

    def _create(self) -> None:
        metadata = {"name": self._node, "ownerReferences": self._ownership()}
        report = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {}}
        try:
            self._stored = self._client.request("POST", REPORTS, report)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                raise ClusterError("the GpuRdmaCapability CRD is not installed") from error
            raise

    def _adopt(self, uid: str) -> None:
        """After the status: the other way round, an earlier Node's verdict would count for a moment."""
        change: Json = {"metadata": {"ownerReferences": self._ownership()}}
        if self._owner is not None:
            change["spec"] = dict.fromkeys(("probeRequest", "paused", "check", "failedCheck"))
        try:
            self._stored = self._client.patch(self._path, change)
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            # OpenShift lets only those who may delete an object change its owner.
            log.info("The report keeps its owner, until it is collected or deleted: %s", error)
            self._refused_uid = uid

    def _ownership(self) -> list[Json]:
        return [{"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": self._node_uid}]


def _heartbeat() -> Json:
    return {_HEARTBEAT: format_time(now())}


def _content(report: Json | None) -> Json:
    return {key: value for key, value in (report or {}).get("status", {}).items() if key != _HEARTBEAT}


def is_news(new: Any, old: Any, key: str = "") -> bool:
    """Times, counters and the noise in a rate are no news. They go out with the next heartbeat."""
    if new == old or key == "errorCounters" or (key in _DRIFTING and new and old):
        return False
    if isinstance(new, dict) and isinstance(old, dict):
        return any(is_news(new.get(name), old.get(name), name) for name in new | old)
    if isinstance(new, list) and isinstance(old, list):
        return len(new) != len(old) or any(map(is_news, new, old))
    return not (key in ("writeGbps", "readGbps") and new and old and abs(new - old) <= _RATE_NOISE * old)


def readable_part(stored: Json) -> Status:
    """After a roll-back, a value that only the newer version knows costs that value alone."""
    stored = deepcopy(stored)
    while True:
        try:
            return Status.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
        log.warning("The stored %s is left out: %s", ".".join(map(str, first["loc"])), first["msg"])
        # The innermost value that is there. A model's own error has no place, and costs everything.
        holder: Any = None
        value: Any = stored
        for step in cast(tuple[Any, ...], first["loc"]):
            if isinstance(value, list) or (isinstance(value, dict) and step in value):
                holder, key, value = value, step, value[step]
        if holder is None:
            return Status()
        if key == "result":
            holder[key] = "skipped"  # With no attempt at all, a rail would be taken for one that waits.
        else:
            del holder[key]
