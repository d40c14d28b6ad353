"""The node's report on the API server: reading it, creating it and writing its status."""

import logging
from datetime import datetime
from http import HTTPStatus

from gpurdma.agent.storing import readable_part
from gpurdma.kube.api import METADATA, NODES, REPORTS, ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.base import format_time, now
from gpurdma.model.labels import driver_is_changing
from gpurdma.model.resource import Spec, Status
from gpurdma.model.vocabulary import API_VERSION, KIND

log = logging.getLogger(__name__)

_HEARTBEAT = "lastHeartbeatTime"


class StoredReport:
    """The agent's copy of its GpuRdmaCapability, and the calls that change it."""

    def __init__(self, client: Client, node: str) -> None:
        self._client = client
        self._node = node
        self._path = named(REPORTS, node)
        self._node_uid = ""
        self._refused_uid = ""
        """The report that the agent was not let adopt."""
        self._stored: Json | None = None
        self._sent: Json | None = None
        self.driver_changing = False
        self.overwritten = False
        """Whether another has changed the status, as the operator does when it takes the agent for silent."""

    @property
    def spec(self) -> Spec:
        """What is asked of the agent. What was asked of an earlier Node of this name does not hold for this one."""
        if self._stored is None or self._owner not in (None, self._node_uid):
            return Spec()
        return Spec.model_validate(self._stored.get("spec", {}))

    @property
    def status(self) -> Json:
        """The stored status, without its heartbeat."""
        status = self._stored.get("status", {}) if self._stored else {}
        return {key: value for key, value in status.items() if key != _HEARTBEAT}

    @property
    def last_heard(self) -> datetime | None:
        """When an agent last wrote, by the node's clock."""
        stored = self._stored.get("status", {}).get(_HEARTBEAT) if self._stored else None
        return readable_part(Status, {_HEARTBEAT: stored}).last_heartbeat_time

    @property
    def version(self) -> str | None:
        return self._stored["metadata"]["resourceVersion"] if self._stored else None

    @property
    def missing(self) -> bool:
        """Whether there is no report, or one that has yet to be adopted."""
        if self._stored is None:
            return True
        return self._owner != self._node_uid and self._stored["metadata"]["uid"] != self._refused_uid

    @property
    def _owner(self) -> str | None:
        owners = self._stored["metadata"].get("ownerReferences", []) if self._stored else []
        return next((owner["uid"] for owner in owners if owner["kind"] == "Node"), None)

    def _keep(self, stored: Json | None) -> None:
        """Take the server's answer for the copy."""
        self._stored = stored
        self.overwritten = self._sent is not None and self.status != self._sent

    def read(self) -> None:
        self._keep(self._client.find(self._path))
        self.read_node()

    def read_node(self) -> None:
        node = self._client.find(named(NODES, self._node), METADATA)
        if node is None:
            raise ClusterError(f"there is no node named {self._node}")
        self._node_uid = node["metadata"]["uid"]
        self.driver_changing = driver_is_changing(node["metadata"].get("labels", {}))

    def write(self, status: Json) -> None:
        """Store this status. That is one small patch where only the heartbeat is new."""
        if status == self.status and not self.missing:
            self._sent = status
            self.beat()
            return
        if self._stored is None:
            self._create()
        replacement = [{"op": "add", "path": "/status", "value": status | _heartbeat()}]
        written = self._client.patch(f"{self._path}/status", replacement)
        self._sent = status
        self._keep(written)
        if self.missing:
            self._adopt(written["metadata"]["uid"])

    def beat(self) -> None:
        self._keep(self._client.patch(f"{self._path}/status", {"status": _heartbeat()}))

    def _create(self) -> None:
        metadata = {"name": self._node, "ownerReferences": self._ownership()}
        report = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {}}
        try:
            self._keep(self._client.request("POST", REPORTS, report))
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                raise ClusterError("the GpuRdmaCapability CRD is not installed") from error
            raise

    def _adopt(self, uid: str) -> None:
        """Make this Node the owner. Done before the status, an earlier Node's verdict would count for a moment."""
        change: Json = {"metadata": {"ownerReferences": self._ownership()}}
        if self._owner is not None:
            change["spec"] = dict.fromkeys(field.alias for field in Spec.model_fields.values())
        try:
            self._keep(self._client.patch(self._path, change))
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
