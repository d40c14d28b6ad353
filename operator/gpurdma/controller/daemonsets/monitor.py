"""Says so when a node's agent does not start. Such a node has no report that could say it."""

import asyncio
import time
from typing import NoReturn

from gpurdma.controller.daemonsets.daemonset import DaemonSetKeeper
from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import NODES, Json
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.events import News, Recorder
from gpurdma.kube.health import Health
from gpurdma.kube.informer import Informer
from gpurdma.kube.placement import runs_on
from gpurdma.kube.pods import PodView, view_pod

_REPEAT = 1800
"""The API server drops an Event after an hour."""


class PodMonitor:
    """Records an Event on each Node whose agent's pod is stuck or cannot be created."""

    def __init__(
        self,
        client: AsyncClient,
        cache: Cache,
        keeper: DaemonSetKeeper,
        recorder: Recorder,
        settings: Settings,
    ) -> None:
        self._client = client
        self._cache = cache
        self._keeper = keeper
        self._recorder = recorder
        self._timeout = settings.agent_start_timeout
        self._namespace = f"/api/v1/namespaces/{keeper.namespace}"
        self._pods: dict[str, PodView] = {}
        self._told: dict[tuple[str, str], float] = {}
        self._short: set[str] = set()
        self._wanted: dict[str, tuple[object, set[str]]] = {}
        self._health = Health("looking for agents that do not start")
        self._refused: set[str] = set()
        self.not_starting = 0
        self.informer = Informer(
            client,
            f"{self._namespace}/pods",
            self._put,
            self._drop,
            seconds=settings.watch_timeout,
            query={"labelSelector": ",".join(f"{name}={value}" for name, value in keeper.selector.items())},
        )

    def wanted_nodes(self) -> set[str] | None:
        """Gives the nodes that have an agent's pod or were refused one, or None while that is not known."""
        if not self.informer.complete or not self._keeper.has_all:
            return None
        return {pod.node for pod in self._pods.values()} | self._refused

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(min(self._timeout / 4, 10))
            if not self.informer.complete:
                continue
            self._told = {key: when for key, when in self._told.items() if time.monotonic() - when < _REPEAT}
            try:
                stuck = await self._stuck_pods()
                self._refused = await self._refused_pods()
                self.not_starting = len(stuck | self._refused)
                self._health.succeed()
            except ClusterError as error:
                self._health.fail(error)

    async def _stuck_pods(self) -> set[str]:
        """Tells of each pod that does not start, and gives their nodes."""
        nodes = set()
        for name, pod in list(self._pods.items()):
            if not pod.reason or (pod.may_pass and self._client.now() - pod.created < self._timeout):
                continue
            nodes.add(pod.node)
            if (pod.node, pod.reason) not in self._told:
                # A runtime handler or a mount that is missing shows only in the pod's Events.
                detail = await self._last_warning(pod.uid) if pod.reason == "Pending" else None
                detail = detail or f"{pod.reason}: {pod.message}"
                self._tell(
                    pod.node, pod.reason, f"The pod {self._keeper.namespace}/{name} does not start. {detail}"
                )
        return nodes

    async def _refused_pods(self) -> set[str]:
        """Tells of each node whose pod Pod Security, a quota or a missing runtime class refuses, and gives them."""
        short = {one["metadata"]["uid"]: one for one in self._keeper.live if _lacks_pods(one)}
        # Two looks in a row, as a new node lacks its pod for a moment too.
        lasting = self._short & short.keys()
        self._short = set(short)
        self._wanted = {uid: wanted for uid, wanted in self._wanted.items() if uid in short}
        refused = set()
        for uid in lasting:
            if cause := await self._last_warning(uid, ",reason=FailedCreate"):
                covered = {pod.node for pod in self._pods.values()}
                for node in await self._wanting_a_pod(short[uid]) - covered:
                    self._tell(node, "FailedCreate", f"The agent's pod cannot be created. {cause}")
                    refused.add(node)
        return refused

    async def _wanting_a_pod(self, daemonset: Json) -> set[str]:
        """Finds the nodes that a DaemonSet selects.

        We keep too little of a Node to tell, so they are listed again, and only when the answer may differ.
        """
        uid = daemonset["metadata"]["uid"]
        desired = daemonset["status"]["desiredNumberScheduled"]
        key = daemonset["metadata"]["generation"], desired, frozenset(self._cache.nodes)
        if uid not in self._wanted or self._wanted[uid][0] != key:
            spec = daemonset["spec"]["template"]["spec"]
            names = set()
            async for page in self._client.pages(NODES):
                names |= {node["metadata"]["name"] for node in page.pop("items") if runs_on(spec, node)}
            self._wanted[uid] = key, names
        return self._wanted[uid][1]

    async def _last_warning(self, uid: str, narrower: str = "") -> str | None:
        query = {"fieldSelector": f"involvedObject.uid={uid},type=Warning{narrower}"}
        events = (await self._client.get(f"{self._namespace}/events", query))["items"]
        last = max(events, key=lambda event: event.get("lastTimestamp") or "", default=None)
        return f"{last.get('reason')}: {last.get('message')}" if last else None

    def _tell(self, name: str, reason: str, message: str) -> None:
        node = self._cache.nodes.get(name)
        if node and (name, reason) not in self._told:
            self._told[name, reason] = time.monotonic()
            self._recorder.record(name, node.uid, News("AgentNotStarting", message))

    def _put(self, pod: Json) -> None:
        self._pods[pod["metadata"]["name"]] = view_pod(pod)

    def _drop(self, name: str) -> None:
        self._pods.pop(name, None)


def _lacks_pods(daemonset: Json) -> bool:
    status = daemonset.get("status", {})
    return bool(status.get("desiredNumberScheduled", 0) > status.get("currentNumberScheduled", 0))
