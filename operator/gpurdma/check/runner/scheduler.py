"""Makes the automatic checks that `automatic/planning.py` decides on. From then on they are checks like any other."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from gpurdma.check.automatic import records
from gpurdma.check.automatic.planning import Occupied, PlannedCheck, plan
from gpurdma.check.origins import AUTOMATIC
from gpurdma.check.runner.fleet import Fleet
from gpurdma.check.runner.run import off_the_loop
from gpurdma.check.runner.turns import Turns
from gpurdma.kube.api import CHECKS, has_code
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.model.check import Check, CheckSpec

log = logging.getLogger(__name__)

_GATHERING_SECONDS = 0.5
"""Nodes that ask within this time share a check."""
_LONGEST_SLEEP = 30
_TIMEOUT_SECONDS = 150
"""An agent has a fifth of this for a step."""
_FAILED_KEPT_SECONDS = 86_400
_ARRIVAL_SECONDS = 60
"""A check that the watch has not brought by then was deleted at once."""


class Scheduler:
    """Looks for nodes that are due whenever one asks or a check ends, and now and then."""

    def __init__(self, client: AsyncClient, fleet: Fleet, turns: Turns, sees_all: Callable[[], bool]) -> None:
        """`sees_all` tells whether every Node, report and check is known now."""
        self._client = client
        self._fleet = fleet
        self._turns = turns
        self._sees_all = sees_all
        self._next_routine = 0.0
        self._on_the_way: dict[str, tuple[float, set[str]]] = {}
        """The checks that were made and have no turn yet, each with its time and its nodes."""
        self.health = Health("making automatic checks")
        self.health.succeed()

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_GATHERING_SECONDS)
            if not self._sees_all():
                continue
            self._fleet.changed.clear()
            await self._make_due_checks()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._fleet.changed.wait(), self._sleep())

    def has_arrived(self, check: str) -> None:
        """Notes that a check holds its nodes by its own turn."""
        self._on_the_way.pop(check, None)

    def _sleep(self) -> float:
        until_routine = self._next_routine - self._fleet.now()
        usual = min(_LONGEST_SLEEP, self._fleet.settings.interval / 100)
        return min(usual, until_routine) if until_routine > 0 else usual

    def _occupied(self) -> Occupied:
        since = time.monotonic() - _ARRIVAL_SECONDS
        self._on_the_way = {name: made for name, made in self._on_the_way.items() if made[0] > since}
        occupied = self._turns.occupied()
        coming = {node for _, nodes in self._on_the_way.values() for node in nodes}
        return occupied._replace(automatic=occupied.automatic | coming)

    async def _make_due_checks(self) -> None:
        fleet = self._fleet
        fleet.forget_orphans()
        planning = partial(plan, fleet.candidates(), fleet.settings, self._occupied(), fleet.now())
        planned = await off_the_loop(partial(planning, self._next_routine))
        self._next_routine = planned.next_routine
        for check in planned.checks:
            await self._make(check)

    async def _make(self, planned: PlannedCheck) -> None:
        name = f"auto-{secrets.token_hex(4)}"
        spec = CheckSpec(
            node_names=sorted(planned.nodes),
            mode="reach",
            traffic_class=self._fleet.settings.traffic_class,
            timeout_seconds=_TIMEOUT_SECONDS,
            ttl_seconds_after_finished=_FAILED_KEPT_SECONDS,
        )
        check = Check(metadata={"name": name, "labels": AUTOMATIC}, spec=spec)
        self._on_the_way[name] = (time.monotonic(), set(planned.nodes))
        for node, reason in planned.reasons.items():
            self._fleet.records[node] = records.begun(planned.nodes[node], reason, self._fleet.now())
        await self.health.retry(partial(self._create, check))
        self.health.succeed()
        due = Counter(f"due{reason.value}" for reason in planned.reasons.values())
        log.info("Made the check %s of %d nodes", name, len(planned.nodes), extra={"check": name, **due})

    async def _create(self, check: Check) -> None:
        """Stores a check. If it is there already, an earlier attempt made it and the answer was lost."""
        try:
            await self._client.request("POST", CHECKS, check.to_json())
        except ClusterError as error:
            if not has_code(error, HTTPStatus.CONFLICT):
                raise
