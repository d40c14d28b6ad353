"""Every kopf handler. They run on kopf's own thread, and reach the rest of the operator through `memo`.

kopf watches GpuRdmaCapability, with an event handler alone. The other kinds of handler would add an annotation or a
finalizer to each of thousands of objects, and an index takes quadratic time to start.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kopf

from gpurdma.kube.async_client import CONNECT_TIMEOUT, PAGE, REQUEST_TIMEOUT, AsyncClient
from gpurdma.kube.connection import watch_deadline
from gpurdma.model.vocabulary import GROUP, PLURAL, VERSION


@dataclass
class Memo:
    """What the handlers are given."""

    client: AsyncClient
    watch_timeout: int
    loop: asyncio.AbstractEventLoop
    """The operator's main loop. The cache and the client's requests may be used only there."""
    update_cache: Callable[[str | None, Any], None]
    logged_in: bool = False


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, memo: Any, **_: Any) -> None:
    # Watching CRDs and namespaces would take rights that we otherwise do without.
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # kopf's end is not the process's: it is started again.
    settings.process.ultimate_exiting_timeout = None
    settings.watching.chunk_size = PAGE
    settings.watching.server_timeout = memo.watch_timeout
    settings.watching.client_timeout = watch_deadline(memo.watch_timeout)
    settings.watching.inactivity_timeout = watch_deadline(memo.watch_timeout)
    # Each object's worker holds its last event while it idles. The default would hold a whole list.
    settings.queueing.idle_timeout = 0.1
    settings.networking.request_timeout = REQUEST_TIMEOUT
    settings.networking.connect_timeout = CONNECT_TIMEOUT
    settings.networking.error_backoffs = (0.2, 0.5, 1, 2, 4, 4, 4)


@kopf.on.login()
async def login(memo: Any, **_: Any) -> kopf.AiohttpSession:
    """Gives kopf a session of our own, so that it follows a rotated token and writes only under the Lease."""
    if memo.logged_in:
        await asyncio.sleep(1)  # kopf asks again after each 401, and does not pause by itself.
    memo.logged_in = True
    return kopf.AiohttpSession(server=memo.client.connection.server, aiohttp_session=memo.client.open_http())


@kopf.on.event(GROUP, VERSION, PLURAL)
async def cache_report(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    """Puts a report into the cache, which queues its node for labelling if anything that matters has changed."""
    memo.loop.call_soon_threadsafe(memo.update_cache, event["type"], event["object"])
