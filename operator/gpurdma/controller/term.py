"""All that a leader does. Each term starts from fresh lists, so a successor never acts on an old cache."""

import asyncio
from collections.abc import Callable

from gpurdma.controller.absentees import Absentees
from gpurdma.controller.daemonset import DaemonSetKeeper
from gpurdma.controller.events import Recorder
from gpurdma.controller.fleet import Fleet
from gpurdma.controller.handlers import ReportWatch
from gpurdma.controller.reconciling import WORKERS, Reconciler
from gpurdma.controller.settings import Settings
from gpurdma.kube.client import NODES
from gpurdma.kube.mirroring import Mirror
from gpurdma.kube.session import SLIM_NODES, Session


class Term:
    def __init__(
        self,
        session: Session,
        settings: Settings,
        keeper: DaemonSetKeeper | None,
        reclaim_signals: Callable[[], None],
    ) -> None:
        self._was_whole = False
        self.keeper = keeper
        self.fleet = fleet = Fleet(settings, session.now)
        recorder = Recorder(session)
        self._nodes = Mirror(
            session, NODES, fleet.put_node, fleet.drop_node, seconds=settings.watch_timeout, accept=SLIM_NODES
        )
        self._reports = ReportWatch(session, fleet, settings.watch_timeout, reclaim_signals)
        self.reconciler = Reconciler(session, fleet, recorder, settings, self.sees_all)
        self.absentees = Absentees(session, fleet, keeper, recorder, settings) if keeper else None
        self.pulses = [self._nodes.pulse, self._reports.pulse]
        self._loops = [self._nodes.run, self._reports.run, recorder.run, self.reconciler.listen_for_silence]
        self._loops += [self.reconciler.work] * WORKERS
        if keeper and self.absentees:
            self.pulses += [keeper.mirror.pulse, self.absentees.mirror.pulse]
            self._loops += [keeper.run, keeper.mirror.run, self.absentees.run, self.absentees.mirror.run]

    def sees_all(self) -> bool:
        whole = self._nodes.complete and self._reports.complete
        self._was_whole |= whole
        return whole

    @property
    def has_seen_all(self) -> bool:
        return self.sees_all() or self._was_whole

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for loop in self._loops:
                group.create_task(loop())
