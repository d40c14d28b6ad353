"""The operator's process: it stands by, leads, and ends on a signal."""

import asyncio
import contextlib
import gc
import logging
import signal
import time
from collections.abc import Callable, Coroutine

from gpurdma import __version__
from gpurdma.controller.daemonset import DaemonSetKeeper, read_template
from gpurdma.controller.metrics import measure
from gpurdma.controller.serving import serving
from gpurdma.controller.settings import Settings
from gpurdma.controller.term import Term
from gpurdma.kube.credentials import SERVICE_ACCOUNT, Credentials
from gpurdma.kube.election import Election
from gpurdma.kube.nesting import allow_deep_json
from gpurdma.kube.pulse import Pulse
from gpurdma.kube.session import Session

log = logging.getLogger(__name__)

_STALLED_AFTER = 10
"""In watch timeouts. A restart harms no label, but it is no cure for a short outage either."""


class CannotListen(Exception):
    pass


class Operator:
    def __init__(self, settings: Settings, find: Callable[[], Credentials]) -> None:
        self._settings = settings
        self._template = read_template(settings.agent_template) if settings.agent_template else None
        in_template = self._template and self._template["metadata"].get("namespace")
        self._namespace = settings.namespace or in_template or _own_namespace()
        self._session = Session(find)
        self._stop = asyncio.Event()
        self._term: Term | None = None
        self._election = None
        if settings.leader_elect:
            self._election = Election(self._session, self._namespace, settings.lease_duration)
            self._session.may_write = self._election.may_write

    async def run(self) -> None:
        self._claim_signals()
        allow_deep_json()
        # Parsed JSON has no cycles, yet each page of it would set off several scans of the whole heap.
        gc.freeze()
        gc.set_threshold(50_000, 2, 2)
        # Once it has freed a block this large, glibc keeps the buffers of one page of a list for the next.
        bytes(8 << 20)
        async with self._session, contextlib.AsyncExitStack() as stack:
            if self._settings.metrics_port:
                await self._serve(stack, self._settings.metrics_port)
            log.info("gpurdma %s is watching %s", __version__, self._session.server)
            if election := self._election:
                stack.push_async_callback(election.resign)
                await _until_first_ends(self._stop.wait(), election.run(), self._take_turns(election))
            else:
                await _until_first_ends(self._stop.wait(), self._lead())
        log.info("stopped")

    async def _serve(self, stack: contextlib.AsyncExitStack, port: int) -> None:
        server = serving(
            self._settings.metrics_address,
            port,
            lambda: measure(self._session, self._settings, self._term),
            self._stalled,
            self._unready,
        )
        try:
            await stack.enter_async_context(server)
        except OSError as error:
            raise CannotListen(f"cannot serve metrics on port {port}: {error.strerror}") from error

    async def _take_turns(self, election: Election) -> None:
        while True:
            await election.won.wait()
            await _until_first_ends(election.lost.wait(), self._lead())

    async def _lead(self) -> None:
        settings, keeper = self._settings, None
        if settings.agent_template and self._template:
            keeper = DaemonSetKeeper(
                self._session,
                settings.agent_template,
                self._template,
                self._namespace,
                settings.watch_timeout,
            )
        self._term = Term(self._session, settings, keeper, self._claim_signals)
        try:
            await self._term.run()
        finally:
            self._term = None

    def _claim_signals(self) -> None:
        """kopf takes them for itself each time that it starts."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)

    def _pulses(self) -> list[Pulse]:
        return [
            *([self._election.pulse] if self._election else []),
            *(self._term.pulses if self._term else []),
        ]

    def _stalled(self) -> list[str]:
        limit = _STALLED_AFTER * self._settings.watch_timeout
        problems = [
            f"{pulse.activity} has not worked for {limit} s: {pulse.problem or 'it hangs'}"
            for pulse in self._pulses()
            if time.monotonic() - pulse.last_success > limit
        ]
        if self._term and self._term.fleet.queue.stalled_for() > limit:
            problems.append(f"no node has left the queue for {limit} s")
        return problems

    def _unready(self) -> list[str]:
        # A DaemonSet that is refused should fail `helm --wait`, but a restart would not mend it.
        applying = [self._term.keeper.pulse] if self._term and self._term.keeper else []
        problems = [f"{one.activity}: {one.problem}" for one in self._pulses() + applying if one.problem]
        if not problems and self._term and not self._term.sees_all():
            problems.append("the lists are not complete")
        return self._stalled() or problems


async def _until_first_ends(*work: Coroutine[object, object, object]) -> None:
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def _own_namespace() -> str:
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return "default"
