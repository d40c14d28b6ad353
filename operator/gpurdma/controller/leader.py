"""All that a leader does. Each term starts from fresh lists, so a successor never acts on an old cache."""

import asyncio
from typing import NoReturn

from gpurdma.check.runner.controller import CheckController
from gpurdma.controller.daemonsets.controller import AgentController, AgentSetup
from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.labels.informer import ReportInformer
from gpurdma.controller.labels.reconciler import WORKERS, Reconciler
from gpurdma.controller.remediation.controller import RemedyController
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import NODES
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.events import News, Recorder, reference
from gpurdma.kube.informer import Informer


class Leader:
    """The informers, the reconciler and the agents' controller, for one term of office."""

    def __init__(
        self,
        client: AsyncClient,
        settings: Settings,
        setup: AgentSetup | None,
        namespace: str,
    ) -> None:
        self._was_whole = False
        self.cache = cache = Cache(settings, lambda: client.connection.clock_offset)
        self._recorder = recorder = Recorder(client)
        self._namespace = namespace
        self._nodes = Informer(client, NODES, cache.put_node, cache.drop_node, seconds=settings.watch_timeout)
        self.checks = checks = CheckController(client, cache.node_uid, recorder, settings.watch_timeout)
        self._reports = ReportInformer(client, cache, checks, settings.watch_timeout)
        self.reconciler = Reconciler(client, cache, recorder, settings, self.sees_all)
        self.agents = AgentController(setup, namespace, client, cache, recorder, settings) if setup else None
        self.remedies = RemedyController(client, cache, self.reconciler, recorder, settings, self.sees_all)
        self.healths = [self._nodes.health, self._reports.health]
        self._loops = [self._nodes.run, self._reports.run, recorder.run, self._listen_for_silence]
        self._loops += [self.reconciler.work] * WORKERS + self.remedies.loops + [checks.run]
        if self.agents:
            self.healths += self.agents.liveness

    def sees_all(self) -> bool:
        whole = self._nodes.complete and self._reports.complete
        self._was_whole |= whole
        return whole

    @property
    def has_seen_all(self) -> bool:
        return self.sees_all() or self._was_whole

    async def _listen_for_silence(self) -> NoReturn:
        wanted_nodes = self.agents.wanted_nodes if self.agents else lambda: None
        await self.reconciler.listen_for_silence(wanted_nodes, self._tell_of_all_agents)

    def _tell_of_all_agents(self, news: News) -> None:
        daemonset = self.agents.daemonset if self.agents else None
        self._recorder.record_on(daemonset or reference("v1", "Namespace", {"name": self._namespace}), news)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for loop in self._loops:
                group.create_task(loop())
            if self.agents:
                group.create_task(self.agents.run())
