"""Finds out why a node's agent is not reporting, from its pod and its DaemonSet."""

from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple

from gpurdma.fleet.digests import NodeDigest
from gpurdma.kube.api import AGENTS, ApiError, Json
from gpurdma.kube.client import Client
from gpurdma.kube.placement import runs_on
from gpurdma.kube.pods import view_pod
from gpurdma.model.labels import POOL_LABEL

_NO_PERMISSION = "to learn why, you need permission to list DaemonSets, pods and Events"


class _WarningEvent(NamedTuple):
    """What is kept of an Event. They sort by time."""

    time: str
    object_uid: str
    text: str


class AbsentAgents:
    """Explains absent agents. It fetches when first asked, so a fleet in which all report costs nothing here."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._forbidden = False

    def trouble(self, node: NodeDigest) -> str | None:
        """Say why this node's agent is not at work, or return None where no agent is meant to run."""
        if self._forbidden:
            return _NO_PERMISSION
        try:
            return self._trouble(node)
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            self._forbidden = True
            return _NO_PERMISSION

    def _trouble(self, node: NodeDigest) -> str | None:
        if not self._daemonsets:
            return "there is no agent DaemonSet. Is the operator running?"
        daemonset = self._daemonset_for(node)
        if daemonset is None:
            return None
        if not node.ready:
            return "the node is not Ready"
        if node.name in self._pod_states:
            trouble = self._pod_states[node.name]
        elif refusal := self._warnings.get(daemonset["metadata"]["uid"]):
            trouble = f"its pod cannot be created. {refusal}"
        else:
            trouble = "it has no agent pod yet"
        pool = daemonset["metadata"]["labels"].get(POOL_LABEL)
        return f"in the pool {pool}, {trouble}" if pool else trouble

    def _daemonset_for(self, node: NodeDigest) -> Json | None:
        as_stored = {"metadata": {"name": node.name, "labels": node.labels}, "spec": {"taints": node.taints}}
        for daemonset in self._daemonsets:
            if runs_on(daemonset["spec"]["template"]["spec"], as_stored):
                return daemonset
        return None

    @cached_property
    def _daemonsets(self) -> list[Json]:
        daemonsets, _ = self._client.collect("/apis/apps/v1/daemonsets", lambda item: item, AGENTS)
        return daemonsets

    @cached_property
    def _namespaces(self) -> list[str]:
        return sorted({daemonset["metadata"]["namespace"] for daemonset in self._daemonsets})

    @cached_property
    def _pod_states(self) -> dict[str, str]:
        """Describe each node's pod, in words that are the same for pods in the same state."""
        states: dict[str, str] = {}
        for namespace in self._namespaces:
            pods, _ = self._client.collect(f"/api/v1/namespaces/{namespace}/pods", view_pod, AGENTS)
            first_details: dict[str, str] = {}
            for pod in pods:
                if not pod.reason:
                    # While a node changes pools, the pod that waits has more to say than the one that leaves.
                    running = f"its pod in {namespace} is running, so look at that pod's log"
                    states.setdefault(pod.node, running)
                    continue
                detail = f"{pod.reason}: {pod.message}"
                if pod.reason == "Pending":
                    detail = self._warnings.get(pod.uid, detail)
                # A message may name its own pod, so the first one speaks for all with that reason.
                reason = detail.partition(":")[0]
                detail = first_details.setdefault(reason, detail)
                states[pod.node] = f"its pod does not start. {detail.removesuffix(': ')}"
        return states

    @cached_property
    def _warnings(self) -> dict[str, str]:
        """Fetch the last warning about each object. A missing runtime or a refused pod shows nowhere else."""
        events: list[_WarningEvent] = []
        for namespace in self._namespaces:
            path = f"/api/v1/namespaces/{namespace}/events"
            found, _ = self._client.collect(path, _warning_event, {"fieldSelector": "type=Warning"})
            events += found
        return {event.object_uid: event.text for event in sorted(events)}


def _warning_event(event: Json) -> _WarningEvent:
    return _WarningEvent(
        time=event.get("lastTimestamp") or "",
        object_uid=event["involvedObject"].get("uid", ""),
        text=f"{event.get('reason')}: {event.get('message')}",
    )
