"""What the leader runs for the agents, and all that the rest of the operator knows of it."""

import asyncio

from gpurdma.controller.daemonsets.daemonset import DaemonSetKeeper
from gpurdma.controller.daemonsets.monitor import PodMonitor
from gpurdma.controller.daemonsets.templates import read_templates
from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.settings import Settings
from gpurdma.kube.api import Json
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.events import Recorder, reference


class AgentSetup:
    """The agents' templates as they were when the process started. A bad one raises TemplateError."""

    def __init__(self, settings: Settings) -> None:
        assert settings.agent_template
        self.file = settings.agent_template
        self.templates = read_templates(self.file)
        self.namespace: str | None = next(iter(self.templates.values()))["metadata"].get("namespace")


class AgentController:
    """Keeps the agents' DaemonSets and tells of pods that do not start, for as long as we lead."""

    def __init__(
        self,
        setup: AgentSetup,
        namespace: str,
        client: AsyncClient,
        cache: Cache,
        recorder: Recorder,
        settings: Settings,
    ) -> None:
        self._keeper = DaemonSetKeeper(client, setup.file, setup.templates, namespace, settings.watch_timeout)
        self._monitor = PodMonitor(client, cache, self._keeper, recorder, settings)
        self.liveness = [self._keeper.informer.health, self._monitor.informer.health]
        # A DaemonSet that is refused should fail `helm --wait`, but a restart would not mend it.
        self.readiness = [self._keeper.health]

    @property
    def not_starting(self) -> int:
        return self._monitor.count

    @property
    def daemonset(self) -> Json | None:
        """A reference to the first DaemonSet, for an Event about all agents."""
        return next((reference("apps/v1", "DaemonSet", one["metadata"]) for one in self._keeper.live), None)

    def wanted_nodes(self) -> set[str] | None:
        return self._monitor.wanted_nodes()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in (self._keeper, self._keeper.informer, self._monitor, self._monitor.informer):
                group.create_task(part.run())
