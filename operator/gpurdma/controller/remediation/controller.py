"""What the leader runs for the remedies that are turned on, and all that the rest of the operator knows of them."""

from collections.abc import Callable, Coroutine
from typing import NoReturn

from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.labels.reconciler import Reconciler
from gpurdma.controller.remediation.condition import WORKERS, ConditionKeeper
from gpurdma.controller.remediation.plan import Plan
from gpurdma.controller.remediation.taints import TaintKeeper
from gpurdma.controller.settings import Settings
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.events import Recorder
from gpurdma.kube.health import Health


class RemedyController:
    """The keepers of the Node condition and of the device taints. Neither can hold up a label."""

    def __init__(
        self,
        client: AsyncClient,
        cache: Cache,
        reconciler: Reconciler,
        recorder: Recorder,
        settings: Settings,
        sees_all: Callable[[], bool],
    ) -> None:
        self.loops: list[Callable[[], Coroutine[object, object, NoReturn]]] = []
        self.readiness: list[Health] = []
        self._conditions: ConditionKeeper | None = None
        self._taints: TaintKeeper | None = None
        if settings.node_condition:
            self._conditions = ConditionKeeper(client, cache, reconciler)
            self.loops += [self._conditions.work] * WORKERS
        if settings.device_taints:
            self._taints = TaintKeeper(client, cache, reconciler, recorder, settings, sees_all)
            self.loops.append(self._taints.run)
            # A cluster without the API should fail `helm --wait`, but a restart would not mend it.
            self.readiness.append(self._taints.health)

    @property
    def waiting(self) -> int:
        """Nodes whose condition waits for a look."""
        return len(self._conditions.queue) if self._conditions else 0

    @property
    def plan(self) -> Plan | None:
        return self._taints.plan if self._taints else None
