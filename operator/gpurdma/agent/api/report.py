"""The node's report on the API server: reading it, creating it and writing its status."""

import logging
from collections import deque
from http import HTTPStatus

from pydantic import ValidationError

from gpurdma.kube.client import METADATA, NODES, REPORTS, ApiError, Client, Json, named
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.base import format_time, now
from gpurdma.model.labels import driver_is_changing
from gpurdma.model.observations import Observations
from gpurdma.model.resource import Spec, Status
from gpurdma.model.vocabulary import API_VERSION, DRIVER_CHANGING, KIND

log = logging.getLogger(__name__)

_HEARTBEAT = "lastHeartbeatTime"


class StoredReport:
    def __init__(self, client: Client, node: str) -> None:
        self._client = client
        self._node = node
        self._path = named(REPORTS, node)
        self._node_uid = ""
        self._stored: Json | None = None
        self._versions: deque[str] = deque(maxlen=16)
        # What was sent, and what the server made of it. They differ where an older CRD prunes a field.
        self._sent: Json = {}
        self._accepted: Json = {}
        self.driver_changing = False

    @property
    def spec(self) -> Spec:
        """What was asked of an earlier Node of this name does not hold for this one."""
        if self._stored is None or self._owner not in (None, self._node_uid):
            return Spec()
        return Spec.model_validate(self._stored.get("spec", {}))

    @property
    def missing(self) -> bool:
        return self._stored is None or self._owner != self._node_uid

    @property
    def overwritten(self) -> bool:
        """As when the operator took the agent for silent."""
        return _content(self._stored) != self._accepted

    @property
    def withdrawn_for_driver(self) -> bool:
        return _content(self._stored).get("reason") == DRIVER_CHANGING

    @property
    def _owner(self) -> str | None:
        owners = (self._stored or {}).get("metadata", {}).get("ownerReferences", [])
        return next((owner["uid"] for owner in owners if owner["kind"] == "Node"), None)

    def has_seen(self, version: str | None) -> bool:
        return version in self._versions

    def resume(self) -> Status | None:
        self.read()
        self._sent = self._accepted = _content(self._stored)
        return _resumable(self._sent) if self._sent else None

    def read(self) -> None:
        self._hold(self._client.find(self._path))
        self.read_node()

    def read_node(self) -> None:
        if (node := self._client.find(named(NODES, self._node), METADATA)) is None:
            raise ClusterError(f"there is no node named {self._node}")
        self._node_uid = node["metadata"]["uid"]
        self.driver_changing = driver_is_changing(node["metadata"].get("labels", {}))

    def has_news(self, status: Json) -> bool:
        """A retry that met the same obstacle is no news. Its time goes out with the next heartbeat."""
        if status == self._sent:
            return False
        if status.get("path") == "unknown" or status.get("agent", {}).get("kept"):
            return _timeless(status) != _timeless(self._sent)
        return True

    def write(self, status: Json) -> None:
        """One small patch where only the heartbeat is due, and otherwise the whole status."""
        if status == self._sent and not self.missing and not self.overwritten:
            self.beat()
            return
        if self._stored is None:
            self._create()
        replacement = [{"op": "add", "path": "/status", "value": status | _heartbeat()}]
        self._hold(self._client.patch(f"{self._path}/status", replacement))
        self._sent, self._accepted = status, _content(self._stored)
        if self._owner != self._node_uid:
            self._adopt()

    def beat(self) -> None:
        self._hold(self._client.patch(f"{self._path}/status", {"status": _heartbeat()}))

    def _create(self) -> None:
        metadata = {"name": self._node, "ownerReferences": self._ownership()}
        report = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {}}
        try:
            self._hold(self._client.request("POST", REPORTS, report))
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                raise ClusterError("the GpuRdmaCapability CRD is not installed") from error
            raise

    def _adopt(self) -> None:
        """After the status: the other way round, an earlier Node's verdict would count for a moment."""
        change: Json = {"metadata": {"ownerReferences": self._ownership()}}
        if self._owner is not None:
            change["spec"] = {"probeRequest": None, "paused": None}
        self._hold(self._client.patch(self._path, change))

    def _ownership(self) -> list[Json]:
        return [{"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": self._node_uid}]

    def _hold(self, report: Json | None) -> None:
        self._stored = report
        if report:
            self._versions.append(report["metadata"]["resourceVersion"])


def _heartbeat() -> Json:
    return {_HEARTBEAT: format_time(now())}


def _content(report: Json | None) -> Json:
    return {key: value for key, value in (report or {}).get("status", {}).items() if key != _HEARTBEAT}


def _timeless(status: Json) -> Json:
    gpus = [gpu | {"probedAt": None} for gpu in status.get("gpus", [])]
    return status | {"gpus": gpus, "lastProbeTime": None}


def _resumable(stored: Json) -> Status | None:
    """After a roll-back, a newer version's conclusions must not cost the observations."""
    needed = {"fingerprint", "lastProbeTime", "observedProbeRequest", "agent", "conditions"}
    needed |= {field.alias or name for name, field in Observations.model_fields.items()}
    try:
        return Status.model_validate({key: value for key, value in stored.items() if key in needed})
    except ValidationError as error:
        log.warning("The stored report cannot be resumed from: %s", error.errors()[0]["msg"])
        return None
