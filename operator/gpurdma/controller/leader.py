"""All that a leader does. Each term starts from fresh lists, so a successor never acts on an old cache."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import NoReturn

from gpurdma.check.automatic.candidates import LinkCheckSettings
from gpurdma.check.runner.controller import CheckController
from gpurdma.check.runner.fleet import Fleet
from gpurdma.controller.daemonsets.daemonset import DaemonSetKeeper
from gpurdma.controller.daemonsets.monitor import PodMonitor
from gpurdma.controller.daemonsets.templates import AgentTemplates
from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.labels.informer import ReportInformer
from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.remediation.condition import ConditionKeeper
from gpurdma.controller.remediation.device_taints import DeviceTaintKeeper
from gpurdma.controller.remediation.node_taint import NodeTaintKeeper
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import NODES, Json
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.events import News, Recorder, reference
from gpurdma.kube.informer import Informer

log = logging.getLogger(__name__)

_WIND_DOWN_SECONDS = 15
"""Half of a pod's grace period."""


class Leader:
    """Joins the labels, the checks, the remedies and the agents' DaemonSets, for one term of office."""

    def __init__(
        self, client: AsyncClient, settings: Settings, templates: AgentTemplates | None, namespace: str
    ) -> None:
        self._client = client
        self._settings = settings
        self._namespace = namespace
        self._has_seen_all = False
        self._recorder = Recorder(client)
        self.cache = Cache(settings, lambda: client.connection.clock_offset)
        seconds = settings.watch_timeout
        self._fleet = Fleet(_link_check_settings(settings), client.now)
        self.checks = CheckController(client, self._fleet, self._recorder, seconds, self.sees_all)
        self._nodes = Informer(client, NODES, self._put_node, self._drop_node, seconds=seconds)
        self._reports = ReportInformer(client, self.cache, self.checks.see_report, seconds)
        self.reconciler = Reconciler(client, self.cache, self._recorder, settings, self.sees_all)
        self._loops: list[Callable[[], Coroutine[object, object, object]]] = [
            self._nodes.run,
            self._reports.run,
            self._recorder.run,
            self.reconciler.run,
            self._listen_for_silence,
            self.checks.run,
        ]
        self.liveness = [self._nodes.health, self._reports.health]
        """What a restart may mend."""
        self.readiness = [self.cache.queue.health, self.checks.health]
        """What should fail `helm --wait`, although a restart would not mend it."""
        if settings.link_checks:
            self._loops.append(self.checks.scheduler.run)
            self.readiness.append(self.checks.scheduler.health)
        self.conditions = self._add_conditions() if settings.node_condition else None
        self.node_taint = self._add_node_taint()
        self.device_taints = self._add_device_taints() if settings.device_taints else None
        self._daemonsets = self._add_daemonsets(templates) if templates else None
        self.agent_pods = self._add_pod_monitor(self._daemonsets) if self._daemonsets else None

    def sees_all(self) -> bool:
        """Tells whether the cache has every Node and report now."""
        whole = self._nodes.complete and self._reports.complete
        self._has_seen_all |= whole
        return whole

    @property
    def has_seen_all(self) -> bool:
        return self.sees_all() or self._has_seen_all

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for loop in self._loops:
                group.create_task(loop())

    async def wind_down(self) -> None:
        """Ends the writes to Nodes that are under way, and sends the Events. A successor would not know of either."""
        try:
            async with asyncio.timeout(_WIND_DOWN_SECONDS):
                await self.cache.queue.stop()
                await self.node_taint.queue.stop()
                await self._recorder.flush()
        except TimeoutError:
            log.warning("the API server is slow, and %d Events are in this log alone", self._recorder.unsent)

    def _put_node(self, node: Json) -> None:
        self.cache.put_node(node)
        self._fleet.put_node(node)

    def _drop_node(self, name: str) -> None:
        self.cache.drop_node(name)
        self._fleet.drop_node(name)

    def _add_conditions(self) -> ConditionKeeper:
        keeper = ConditionKeeper(self._client, self.reconciler, self._settings.node_condition_max_percent)
        self._loops.append(keeper.run)
        self.readiness.append(keeper.queue.health)
        return keeper

    def _add_node_taint(self) -> NodeTaintKeeper:
        keeper = NodeTaintKeeper(self._client, self.reconciler, self._recorder, self._settings)
        self._loops.append(keeper.run)
        self.readiness.append(keeper.queue.health)
        return keeper

    def _add_device_taints(self) -> DeviceTaintKeeper:
        keeper = DeviceTaintKeeper(self._client, self.reconciler, self._recorder, self._settings)
        self._loops.append(keeper.run)
        self.readiness.append(keeper.health)
        return keeper

    def _add_daemonsets(self, templates: AgentTemplates) -> DaemonSetKeeper:
        keeper = DaemonSetKeeper(self._client, templates, self._namespace, self._settings.watch_timeout)
        self._loops += [keeper.run, keeper.informer.run]
        self.liveness.append(keeper.informer.health)
        self.readiness.append(keeper.health)
        return keeper

    def _add_pod_monitor(self, daemonsets: DaemonSetKeeper) -> PodMonitor:
        monitor = PodMonitor(self._client, self.cache, daemonsets, self._recorder, self._settings)
        self._loops += [monitor.run, monitor.informer.run]
        self.liveness.append(monitor.informer.health)
        return monitor

    async def _listen_for_silence(self) -> NoReturn:
        await self.reconciler.listen_for_silence(self._nodes_with_agents, self._tell_of_all_agents)

    def _nodes_with_agents(self) -> set[str] | None:
        return self.agent_pods.wanted_nodes() if self.agent_pods else None

    def _tell_of_all_agents(self, news: News) -> None:
        """Records an Event on the first DaemonSet, or on our namespace where there is none."""
        if self._daemonsets and self._daemonsets.live:
            subject = reference("apps/v1", "DaemonSet", self._daemonsets.live[0]["metadata"])
        else:
            subject = reference("v1", "Namespace", {"name": self._namespace})
        self._recorder.record_on(subject, news)


def _link_check_settings(settings: Settings) -> LinkCheckSettings:
    return LinkCheckSettings(
        interval=settings.link_check_interval,
        traffic_class=settings.link_check_traffic_class,
        group_by=settings.link_check_group_by,
        silent_after=settings.stale_after / 2,
    )
