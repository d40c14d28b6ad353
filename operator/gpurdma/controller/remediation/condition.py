"""Keeps each Node's condition GpuRdmaProblem in step with its label `healthy`, for remediation controllers."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NoReturn

from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.labels.decision import EffectiveVerdict
from gpurdma.controller.labels.raw import known_code
from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.labels.views import PROBLEM, NodeView, Problem
from gpurdma.kube.api import JSON, METADATA, NODES, STRATEGIC_PATCH, Json, has_code, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.kube.workqueue import WorkQueue
from gpurdma.model.base import format_time
from gpurdma.model.labels import HEALTHY_LABEL
from gpurdma.model.text import printable

log = logging.getLogger(__name__)

WORKERS = 4
REMOVAL: Json = {"status": {"conditions": [{"type": PROBLEM, "$patch": "delete"}]}}
"""A strategic merge patch, as is every write here. A plain merge patch would replace the kubelet's conditions."""


def problem_for(verdict: EffectiveVerdict) -> Problem | None:
    match verdict.labels.get(HEALTHY_LABEL):
        case "true":
            return Problem("False", "Healthy", "GPUDirect RDMA works, and the node has no fault.")
        case "false":
            cause = verdict.fault or f"{verdict.reason}: {verdict.message}"
            return Problem("True", known_code(cause.partition(":")[0]), printable(cause))
    return None


def condition_patch(node: NodeView, problem: Problem | None, now: datetime) -> Json:
    """Its version makes it fail on any Node but the one seen."""
    guard = {"metadata": {"resourceVersion": node.version}}
    if problem is None:
        return guard | REMOVAL
    condition = {"type": PROBLEM, **problem._asdict(), "lastHeartbeatTime": format_time(now)}
    if node.problem is None or node.problem.status != problem.status:
        # Remediation waits for the condition to have lasted, so another cause must not restart that clock.
        condition["lastTransitionTime"] = format_time(now)
    return guard | {"status": {"conditions": [condition]}}


class ConditionKeeper:
    """Writes the condition of each node that the reconciler has looked at, once its labels are right."""

    def __init__(self, client: AsyncClient, cache: Cache, reconciler: Reconciler) -> None:
        self._client, self._cache, self._reconciler = client, cache, reconciler
        self._health = Health(f"writing the condition {PROBLEM}")
        self.queue = WorkQueue()
        reconciler.followers.append(self.queue.add)

    async def work(self) -> NoReturn:
        while True:
            name = await self.queue.take()
            try:
                await self._keep(name)
            except ClusterError as error:
                self.queue.finish(name, failed=True)
                # After these the watch is about to bring what we missed.
                if not has_code(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    await self._health.back_off(f"{name}: {error}")
            else:
                self.queue.finish(name, failed=False)

    async def _keep(self, name: str) -> None:
        node = self._cache.nodes.get(name)
        verdict = node and self._reconciler.labelled_verdict(name)
        if not node or not verdict or (problem := problem_for(verdict)) == node.problem:
            return
        await self._client.request(
            "PATCH",
            f"{named(NODES, name)}/status",
            condition_patch(node, problem, datetime.fromtimestamp(self._client.now(), UTC)),
            content_type=STRATEGIC_PATCH,
            accept=f"{METADATA},{JSON}",
        )
        self._health.succeed()
        fields = {"node": name, "reason": problem.reason if problem else verdict.reason}
        log.info("wrote the condition" if problem else "removed the condition", extra=fields)
