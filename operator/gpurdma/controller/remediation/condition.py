"""Keeps each Node's condition GpuRdmaProblem in step with its label `healthy`, for remediation controllers."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus

from gpurdma.controller.labels.decision import EffectiveVerdict
from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.labels.views import PROBLEM, NodeView, Problem, known_code
from gpurdma.kube.api import JSON, METADATA, NODES, STRATEGIC_PATCH, ApiError, Json, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.workqueue import WorkQueue
from gpurdma.model.base import format_time
from gpurdma.model.labels import HEALTHY_LABEL
from gpurdma.model.text import printable

log = logging.getLogger(__name__)

_WORKERS = 4
REMOVAL: Json = {"status": {"conditions": [{"type": PROBLEM, "$patch": "delete"}]}}
"""A strategic merge patch, as is every write here. A plain merge patch would replace the kubelet's conditions."""


def problem_for(verdict: EffectiveVerdict) -> Problem | None:
    """Gives the condition that goes with a verdict's label `healthy`, or None where there is no such label."""
    match verdict.labels.get(HEALTHY_LABEL):
        case "true":
            return Problem("False", "Healthy", "GPUDirect RDMA works, and the node has no fault.")
        case "false":
            cause = verdict.fault or f"{verdict.reason}: {verdict.message}"
            return Problem("True", known_code(cause.partition(":")[0]), printable(cause))
    return None


def condition_patch(node: NodeView, problem: Problem | None, now: datetime) -> Json:
    """Makes the patch that sets or removes the condition. It fails on any Node but the one seen."""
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

    def __init__(self, client: AsyncClient, reconciler: Reconciler) -> None:
        self._client = client
        self._reconciler = reconciler
        self.queue = WorkQueue(f"writing the condition {PROBLEM}")
        reconciler.followers.append(self.queue.add)

    async def run(self) -> None:
        await self.queue.run(self._keep, _WORKERS)

    async def _keep(self, name: str) -> None:
        node = self._reconciler.cache.nodes.get(name)
        if node is None:
            return
        verdict = self._reconciler.labelled_verdict(name)
        if verdict is None:
            return
        problem = problem_for(verdict)
        if problem == node.problem:
            return
        try:
            await self._client.request(
                "PATCH",
                f"{named(NODES, name)}/status",
                condition_patch(node, problem, datetime.fromtimestamp(self._client.now(), UTC)),
                content_type=STRATEGIC_PATCH,
                accept=f"{METADATA},{JSON}",
            )
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            self.queue.postpone(name, 1)  # By then the watch has shown whether the Node is gone.
            return
        fields = {"node": name, "reason": problem.reason if problem else verdict.reason}
        log.info("wrote the condition" if problem else "removed the condition", extra=fields)
