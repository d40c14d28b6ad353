"""Keeps the taint gpurdma.io/unhealthy on Nodes that are not healthy, so that the scheduler gives them no new pod."""

from datetime import UTC, datetime
from http import HTTPStatus

from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.labels.views import NodeView, is_unhealthy_taint
from gpurdma.controller.remediation.cap import NodeCap
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import JSON, MERGE_PATCH, METADATA, NODES, ApiError, Json, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.events import News, Recorder
from gpurdma.kube.tasks import until_first_ends
from gpurdma.kube.workqueue import WorkQueue
from gpurdma.model.base import format_time
from gpurdma.model.labels import UNHEALTHY_TAINT

_WORKERS = 4


def others_taints(node: Json) -> list[Json]:
    """Lists a Node's taints without ours."""
    return [taint for taint in node.get("spec", {}).get("taints") or [] if not is_unhealthy_taint(taint)]


class NodeTaintKeeper:
    """Sets and lifts the taint. It also runs while the taint is turned off, and then lifts all that it finds."""

    def __init__(
        self, client: AsyncClient, reconciler: Reconciler, recorder: Recorder, settings: Settings
    ) -> None:
        self._client = client
        self._reconciler = reconciler
        self._recorder = recorder
        self.queue = WorkQueue(f"writing the taint {UNHEALTHY_TAINT}")
        self.cap = None
        if settings.node_taint:
            self.cap = NodeCap(
                reconciler,
                "taint",
                lambda node: node.tainted,
                settings.node_taint_max_percent,
                settings.node_taint_after,
            )
        reconciler.followers.append(self._note_node)

    async def run(self) -> None:
        loops = [self.queue.run(self._keep, _WORKERS)]
        if self.cap:
            loops.append(self.cap.run(self.queue.add))
        await until_first_ends(*loops)

    def _note_node(self, name: str) -> None:
        node = self._reconciler.cache.nodes.get(name)
        if node and (node.tainted or self._is_admitted(name)):
            self.queue.add(name)

    def _is_admitted(self, name: str) -> bool:
        return self.cap is not None and name in self.cap.allotment.admitted

    async def _keep(self, name: str) -> None:
        node = self._reconciler.cache.nodes.get(name)
        if node is None:
            return
        verdict = self._reconciler.labelled_verdict(name)
        if node.tainted and self.cap is None:
            await self._write(name, node, [], _untainted("that taint has been turned off"))
        elif node.tainted and verdict and verdict.healthy:
            await self._write(name, node, [], _untainted("it is healthy"))
        elif not node.tainted and verdict and verdict.healthy is False and self._is_admitted(name):
            now = datetime.fromtimestamp(self._client.now(), UTC)
            taint = {"key": UNHEALTHY_TAINT, "effect": "NoSchedule", "timeAdded": format_time(now)}
            await self._write(
                name, node, [taint], News("NodeTainted", f"The node takes no new pods. {verdict.cause}")
            )

    async def _write(self, name: str, node: NodeView, ours: list[Json], news: News) -> None:
        """Replaces our taint. All taints are written as one list, so the write fails on any Node but the one seen."""
        path = named(NODES, name)
        try:
            taints = others_taints(await self._client.get(path)) + ours
            patch = {"metadata": {"resourceVersion": node.version}, "spec": {"taints": taints}}
            await self._client.request(
                "PATCH", path, patch, content_type=MERGE_PATCH, accept=f"{METADATA},{JSON}"
            )
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            self.queue.postpone(name, 1)  # By then the watch has shown whether the Node is gone.
            return
        self._recorder.record(name, node.uid, news)


def _untainted(why: str) -> News:
    return News("NodeUntainted", f"The node no longer has {UNHEALTHY_TAINT}, as {why}.", warning=False)
