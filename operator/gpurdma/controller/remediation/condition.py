"""Keeps each Node's condition GpuRdmaProblem for remediation controllers, which repair nodes by their conditions."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus

from gpurdma.controller.labels.decision import EffectiveVerdict
from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.labels.views import PROBLEM, NodeView, Problem, known_code
from gpurdma.controller.remediation.cap import NodeCap
from gpurdma.kube.api import JSON, METADATA, NODES, STRATEGIC_PATCH, ApiError, Json, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.tasks import until_first_ends
from gpurdma.kube.workqueue import WorkQueue
from gpurdma.model.base import format_time
from gpurdma.model.text import printable

log = logging.getLogger(__name__)

_WORKERS = 4
REMOVAL: Json = {"status": {"conditions": [{"type": PROBLEM, "$patch": "delete"}]}}
"""A strategic merge patch, as is every write here. A plain merge patch would replace the kubelet's conditions."""


def problem_for(verdict: EffectiveVerdict) -> Problem | None:
    """Gives the condition that goes with a verdict's label `healthy`, or None where there is no such label."""
    if verdict.healthy is None:
        return None
    if verdict.healthy:
        return Problem("False", "Healthy", "GPUDirect RDMA works, and the node has no fault.")
    return Problem("True", known_code(verdict.cause.partition(":")[0]), printable(verdict.cause))


def _has_problem(node: NodeView) -> bool:
    return node.problem is not None and node.problem.status == "True"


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

    def __init__(self, client: AsyncClient, reconciler: Reconciler, max_percent: int) -> None:
        self._client = client
        self._reconciler = reconciler
        self.queue = WorkQueue(f"writing the condition {PROBLEM}")
        self.cap = NodeCap(reconciler, "condition", _has_problem, max_percent)
        reconciler.followers.append(self.queue.add)

    async def run(self) -> None:
        await until_first_ends(self.queue.run(self._keep, _WORKERS), self.cap.run(self.queue.add))

    def _wanted(self, name: str, node: NodeView, verdict: EffectiveVerdict) -> Problem | None:
        """Gives the condition that a node should have."""
        if _has_problem(node):
            # A remediation controller would take its removal for a repair, and begin again at the next verdict.
            return problem_for(verdict) or node.problem
        if verdict.healthy is not False or name in self.cap.allotment.admitted:
            return problem_for(verdict)
        if name in self.cap.allotment.capped:
            return None
        return node.problem  # The cap's next pass will decide.

    async def _keep(self, name: str) -> None:
        node = self._reconciler.cache.nodes.get(name)
        if node is None:
            return
        verdict = self._reconciler.labelled_verdict(name)
        if verdict is None:
            return
        problem = self._wanted(name, node, verdict)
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
