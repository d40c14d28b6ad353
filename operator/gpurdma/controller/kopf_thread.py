"""Runs kopf on a thread of its own, as its manual advises: there it takes no signal and cancels no task of ours."""

import asyncio
import concurrent.futures
import logging
from typing import NoReturn

import kopf

from gpurdma.controller.handlers import Memo
from gpurdma.kube.async_client import MANAGER, AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.tasks import until_first_ends
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import API_VERSION, GROUP, PLURAL


def configure_kopf_log() -> None:
    """Keeps only kopf's warnings and errors. Below those it writes a line for each event, which is for debugging."""
    if not logging.getLogger().isEnabledFor(logging.DEBUG):
        logging.getLogger("kopf").setLevel(logging.WARNING)
    for handler in logging.getLogger().handlers:
        # Untrue of this process, whose main thread handles them.
        handler.addFilter(lambda record: not str(record.msg).startswith("OS signals are ignored"))


async def require_crd(client: AsyncClient) -> None:
    """Raises ClusterError until reports are served. kopf looks only once, and Helm may start us a moment before."""
    served = await client.find(f"/apis/{API_VERSION}") or {}
    if not any(resource["name"] == PLURAL for resource in served.get("resources", [])):
        raise ClusterError(f"the CRD {PLURAL}.{GROUP} is not installed")


async def run_kopf(memo: Memo) -> NoReturn:
    """Runs kopf until it is cancelled. Raises ClusterError if kopf ends, as on any answer that it does not expect."""
    alive: concurrent.futures.Future[None] = concurrent.futures.Future()

    async def operate() -> None:
        # Without an identity kopf would look this host up in DNS.
        operator = kopf.operator(
            memo=memo,
            standalone=True,
            clusterwide=True,
            identity=MANAGER,  # type: ignore[arg-type]
        )
        await until_first_ends(operator, asyncio.wait_for(asyncio.wrap_future(alive), None))

    thread = asyncio.create_task(asyncio.to_thread(asyncio.run, operate()))
    try:
        await asyncio.wait([thread])
    finally:
        alive.cancel()
        (cause,) = await asyncio.gather(thread, return_exceptions=True)
    raise ClusterError(f"kopf has stopped: {clipped(str(cause), 500)}")
