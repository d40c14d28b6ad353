"""Why a node's agent is not reporting, from its pod and its DaemonSet."""

from functools import cached_property
from http import HTTPStatus

from gpurdma.fleet.digests import NodeDigest
from gpurdma.kube.api import AGENTS, ApiError, Json
from gpurdma.kube.client import Client
from gpurdma.kube.placement import runs_on
from gpurdma.model.labels import POOL_LABEL


class Agents:
    """Fetches when first asked, so a fleet in which all report costs nothing here."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._forbidden = False

    def trouble(self, node: NodeDigest) -> str | None:
        """None where no agent is meant to run."""
        if not self._forbidden:
            try:
                return self._trouble(node)
            except ApiError as error:
                if error.code != HTTPStatus.FORBIDDEN:
                    raise
                self._forbidden = True
        return "to learn why, you need permission to list DaemonSets, pods and Events"

    def _trouble(self, node: NodeDigest) -> str | None:
        if not self._daemonsets:
            return "there is no agent DaemonSet. Is the operator running?"
        as_json = {"metadata": {"name": node.name, "labels": node.labels}, "spec": {"taints": node.taints}}
        wanting = (each for each in self._daemonsets if runs_on(each["spec"]["template"]["spec"], as_json))
        if not (daemonset := next(wanting, None)):
            return None
        if not node.ready:
            return "the node is not Ready"
        pool = daemonset["metadata"]["labels"].get(POOL_LABEL)
        in_pool = f"in the pool {pool}, " if pool else ""
        if node.name in self._pods:
            return in_pool + self._pods[node.name]
        refusal = self._warnings.get(daemonset["metadata"]["uid"])
        return in_pool + (f"its pod cannot be created. {refusal}" if refusal else "it has no agent pod yet")

    @cached_property
    def _daemonsets(self) -> list[Json]:
        return self._client.collect("/apis/apps/v1/daemonsets", lambda item: item, AGENTS)[0]

    @cached_property
    def _namespaces(self) -> list[str]:
        return sorted({daemonset["metadata"]["namespace"] for daemonset in self._daemonsets})

    @cached_property
    def _pods(self) -> dict[str, str]:
        """For each node, the state of its pod, in words that are the same for pods in the same state."""
        from gpurdma.kube.pods import view_pod

        states: dict[str, str] = {}
        for namespace in self._namespaces:
            pods, _ = self._client.collect(f"/api/v1/namespaces/{namespace}/pods", view_pod, AGENTS)
            firsts: dict[str, str] = {}
            for pod in pods:
                if not pod.reason:
                    # While a node changes pools, the pod that waits has more to say than the one that leaves.
                    states.setdefault(
                        pod.node, f"its pod in {namespace} is running, so look at that pod's log"
                    )
                    continue
                # A message may name its own pod, so the first one speaks for all with that reason.
                detail = (
                    pod.reason == "Pending" and self._warnings.get(pod.uid)
                ) or f"{pod.reason}: {pod.message}"
                detail = firsts.setdefault(detail.partition(":")[0], detail)
                states[pod.node] = f"its pod does not start. {detail.removesuffix(': ')}"
        return states

    @cached_property
    def _warnings(self) -> dict[str, str]:
        """The last warning about each object. A missing runtime or a refused pod shows nowhere else."""

        def brief(event: Json) -> tuple[str, str, str]:
            said = f"{event.get('reason')}: {event.get('message')}"
            return event.get("lastTimestamp") or "", event["involvedObject"].get("uid", ""), said

        paths = (f"/api/v1/namespaces/{namespace}/events" for namespace in self._namespaces)
        lists = (self._client.collect(path, brief, {"fieldSelector": "type=Warning"})[0] for path in paths)
        return {uid: said for _, uid, said in sorted(event for events in lists for event in events)}
