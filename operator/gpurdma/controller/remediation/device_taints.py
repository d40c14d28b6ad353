"""Keeps a DeviceTaintRule for each device of a failing GPU or NIC, so that the scheduler gives it to no new claim.

The cap makes this one decision for the whole fleet. So any change starts a pass, which plans from the caches and
then creates and deletes rules. None is ever updated: its name follows from its content.
"""

import asyncio
import logging
from dataclasses import dataclass
from http import HTTPStatus
from typing import NoReturn

from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.remediation.cap import BETWEEN_PASSES
from gpurdma.controller.remediation.plan import Limits, Plan, plan_taints, share
from gpurdma.controller.remediation.resources import OUR_RULES, RULES, SliceView, Taint, view_slice
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import Json, has_code, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.events import News, Recorder
from gpurdma.kube.health import Health
from gpurdma.kube.informer import Informer
from gpurdma.kube.tasks import until_first_ends
from gpurdma.model.labels import HEALTHY_LABEL
from gpurdma.model.slices import GROUP, SLICES, VERSIONS, version_serving

log = logging.getLogger(__name__)

_RBAC = "rbac.authorization.k8s.io/v1"
_SET = {"GPU": "GpuTainted", "NIC": "NicTainted"}
_LIFTED = {"GPU": "GpuUntainted", "NIC": "NicUntainted"}


@dataclass(frozen=True)
class _Served:
    """The API versions that the cluster has for the two kinds."""

    rules: str
    slices: str


class DeviceTaintKeeper:
    """Watches ResourceSlices and our rules, and brings the rules in line with the nodes' verdicts."""

    def __init__(
        self, client: AsyncClient, reconciler: Reconciler, recorder: Recorder, settings: Settings
    ) -> None:
        self._client = client
        self._reconciler = reconciler
        self._cache = reconciler.cache
        self._recorder = recorder
        self._settings = settings
        self._slices: dict[str, SliceView] = {}
        self._rules: dict[str, Taint | None] = {}
        self._due = True
        self.health = Health("tainting devices")
        self.plan: Plan | None = None
        """The last one, if it was carried out whole."""
        reconciler.followers.append(self._note_node)

    async def run(self) -> NoReturn:
        while True:
            served = await self.health.retry(self._discover)
            self._slices.clear()
            self._rules.clear()
            seconds = self._settings.watch_timeout
            slices = f"/apis/{served.slices}/{SLICES}"
            rules = f"/apis/{served.rules}/{RULES}"
            informers = [
                Informer(self._client, slices, self._put_slice, self._drop_slice, seconds=seconds),
                Informer(
                    self._client, rules, self._put_rule, self._drop_rule, seconds=seconds, query=OUR_RULES
                ),
            ]
            await until_first_ends(
                *(informer.run() for informer in informers),
                self._keep(served.rules, informers),
                self._until_replaced(served, informers),
            )

    async def _discover(self) -> _Served:
        discovery = {version: await self._client.find(f"/apis/{GROUP}/{version}") for version in VERSIONS}
        rules = version_serving(RULES, discovery)
        slices = version_serving(SLICES, discovery)
        if not rules or not slices:
            raise ClusterError(
                f"the cluster does not serve {SLICES if rules else RULES}.{GROUP}: "
                "turn on its feature gate and API version, or turn device taints off"
            )
        return _Served(rules, slices)

    async def _until_replaced(self, served: _Served, informers: list[Informer]) -> None:
        """Returns when other API versions are served, as an upgrade can take one away under a running watch."""
        while True:
            await asyncio.sleep(self._settings.watch_timeout)
            try:
                if not all(informer.complete for informer in informers) and await self._discover() != served:
                    return
            except ClusterError as error:
                self.health.fail(error)

    def _note_node(self, _: str) -> None:
        self._due = True

    def _put_slice(self, resource_slice: Json) -> None:
        if view := view_slice(resource_slice):
            self._slices[resource_slice["metadata"]["name"]] = view
            self._due = True

    def _drop_slice(self, name: str) -> None:
        self._slices.pop(name, None)
        self._due = True

    def _put_rule(self, rule: Json) -> None:
        name = rule["metadata"]["name"]
        # While another's finalizer holds it, each pass would delete it and announce that again.
        if "deletionTimestamp" in rule["metadata"]:
            self._rules.pop(name, None)
        else:
            self._rules[name] = Taint.of_rule(rule)
        self._due = True

    def _drop_rule(self, name: str) -> None:
        self._rules.pop(name, None)
        self._due = True

    async def _keep(self, api_version: str, informers: list[Informer]) -> NoReturn:
        while True:
            blind = next((informer.health for informer in informers if not informer.complete), None)
            if blind:
                self.health.problem = f"{blind.activity}: {blind.problem}"
            # On half a list, a node would seem gone and the fleet small.
            elif self._reconciler.sees_all() and (self._due or self.health.problem):
                self._due = False
                try:
                    await self._carry_out(self._make_plan(), api_version)
                except ClusterError as error:
                    self.plan = None
                    await self.health.back_off(error)
                else:
                    self.health.succeed()
            await asyncio.sleep(BETWEEN_PASSES)

    def _make_plan(self) -> Plan:
        reports = dict(self._cache.reporting())
        failing = {
            name: one.failing_devices
            for name, one in reports.items()
            if one.failing_devices and self._holds(name)
        }
        standing = [
            taint
            for taint in self._rules.values()
            if taint and taint.node in self._cache.nodes and not self._is_shown_good(taint)
        ]
        percent = self._settings.device_taints_max_percent
        limits = Limits(
            devices=share(sum(report.gpus for report in reports.values()), percent),
            nodes=share(len(self._cache.gpu_nodes()), percent),
        )
        return plan_taints(failing, self._slices.values(), standing, limits)

    def _holds(self, name: str) -> bool:
        """Tells whether a node's report counts, and its labels agree with it."""
        verdict = self._reconciler.labelled_verdict(name)
        return verdict is not None and not verdict.is_withdrawn

    def _is_shown_good(self, taint: Taint) -> bool:
        """Tells whether the device passes. Jobs may keep its node from a verdict, so its own is enough."""
        if not self._holds(taint.node):
            return False
        report = self._cache.reports[taint.node]
        if any(device.pci == taint.pci for device in report.failing_devices):
            return False
        return report.labels.get(HEALTHY_LABEL) == "true" or taint.pci in report.passing_devices

    async def _carry_out(self, plan: Plan, api_version: str) -> None:
        path = f"/apis/{api_version}/{RULES}"
        stored = dict(self._rules)
        for name, taint in stored.items():
            if taint in plan.taints:
                continue
            deleted = await self._write("DELETE", named(path, name))
            if deleted and taint:
                self._announce(taint, _LIFTED[taint.kind], "is no longer tainted", warning=False)
        missing = sorted(plan.taints - set(stored.values()))
        owners = await self._owners() if missing else []
        for taint in missing:
            if await self._write("POST", path, taint.rule(api_version, owners)):
                self._announce(taint, _SET[taint.kind], "fails, and is kept from new claims", warning=True)
        if plan.capped and not (self.plan and self.plan.capped):
            log.error(
                "%d devices are tainted, which is the cap, and %d more fail",
                plan.tainted.total(),
                plan.capped.total(),
            )
        self.plan = plan

    async def _owners(self) -> list[Json]:
        """Names the role that grants our rights. It goes when the feature is turned off, and the rules with it."""
        name = self._settings.device_taints_owner
        if not name:
            return []
        role = await self._client.get(named(f"/apis/{_RBAC}/clusterroles", name))
        return [{"apiVersion": _RBAC, "kind": "ClusterRole", "name": name, "uid": role["metadata"]["uid"]}]

    async def _write(self, method: str, path: str, rule: Json | None = None) -> bool:
        """Creates or deletes a rule. Returns False if that was done already, and the watch has yet to show it."""
        try:
            await self._client.request(method, path, rule)
        except ClusterError as error:
            if has_code(error, HTTPStatus.CONFLICT if rule else HTTPStatus.NOT_FOUND):
                return False
            raise
        return True

    def _announce(self, taint: Taint, reason: str, what: str, *, warning: bool) -> None:
        if node := self._cache.nodes.get(taint.node):
            message = f"{taint.kind} {taint.pci} ({taint.selector.driver} {taint.selector.device}) {what}."
            self._recorder.record(taint.node, node.uid, News(reason, message, warning))
