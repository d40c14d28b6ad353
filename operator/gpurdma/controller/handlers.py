"""Every kopf handler. They run on kopf's own thread, and reach the rest of the operator through `memo`.

Reports have an event handler alone. The other kinds of handler would add an annotation or a finalizer to each
of thousands of objects, and an index takes quadratic time to start. So have checks: kopf gives an object one
handler at a time, and would keep a check's deletion from the handler that runs it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kopf

from gpurdma.kube.async_client import CONNECT_TIMEOUT, PAGE, REQUEST_TIMEOUT, AsyncClient
from gpurdma.kube.connection import watch_deadline
from gpurdma.model.vocabulary import CHECK_PLURAL, GROUP, PLURAL, VERSION

REGISTRIES = {PLURAL: kopf.OperatorRegistry(), CHECK_PLURAL: kopf.OperatorRegistry()}
"""Each kind has a kopf of its own. So labels never depend on checks, and a watch that fails ends its kopf, which it
does not do beside a second watch."""
_REPORTS, _CHECKS = REGISTRIES.values()


@dataclass
class Memo:
    """What the handlers are given."""

    client: AsyncClient
    watch_timeout: int
    loop: asyncio.AbstractEventLoop
    """The operator's main loop. The cache and the client's requests may be used only there."""
    on_event: Callable[[str | None, Any], None]
    logged_in: bool = False


@kopf.on.startup(registry=_REPORTS)
@kopf.on.startup(registry=_CHECKS)
async def configure(settings: kopf.OperatorSettings, memo: Any, **_: Any) -> None:
    # Watching CRDs and namespaces would take rights that we otherwise do without.
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # kopf's end is not the process's: it is started again.
    settings.process.ultimate_exiting_timeout = None
    settings.watching.chunk_size = PAGE
    settings.watching.server_timeout = memo.watch_timeout
    settings.watching.client_timeout = settings.watching.inactivity_timeout = watch_deadline(
        memo.watch_timeout
    )
    # Each object's worker holds its last event while it idles. The default would hold a whole list.
    settings.queueing.idle_timeout = 0.1
    settings.networking.request_timeout = REQUEST_TIMEOUT
    settings.networking.connect_timeout = CONNECT_TIMEOUT
    settings.networking.error_backoffs = (0.2, 0.5, 1, 2, 4, 4, 4)


@kopf.on.login(registry=_REPORTS)
@kopf.on.login(registry=_CHECKS)
async def login(memo: Any, **_: Any) -> kopf.AiohttpSession:
    """Our own session, so that kopf follows a rotated token and writes only under the Lease."""
    if memo.logged_in:
        await asyncio.sleep(1)  # kopf asks again after each 401, and does not pause by itself.
    memo.logged_in = True
    return kopf.AiohttpSession(server=memo.client.connection.server, aiohttp_session=memo.client.open_http())


@kopf.on.event(GROUP, VERSION, PLURAL, registry=_REPORTS)
@kopf.on.event(GROUP, VERSION, CHECK_PLURAL, registry=_CHECKS)
async def relay(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.loop.call_soon_threadsafe(memo.on_event, event["type"], event["object"])
