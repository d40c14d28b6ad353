"""Fetches what the fleet view needs."""

import gc
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from gpurdma.fleet.absent_agents import Agents
from gpurdma.fleet.digests import node_digest, report_digest
from gpurdma.fleet.summary import Summary, summarise
from gpurdma.kube.client import NODES, REPORTS, Client
from gpurdma.model.base import now


def fetch_summary(client: Client, selector: str | None, stale_after: float) -> Summary:
    # Parsed JSON has no cycles, and the collector would walk each page's million objects many times over.
    gc.disable()
    try:
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(client.collect, NODES, node_digest, {"labelSelector": selector})
            reports, _ = client.collect(REPORTS, report_digest)
            nodes, _ = listing.result()
    finally:
        gc.enable()
    return summarise(nodes, reports, now() - timedelta(seconds=stale_after), Agents(client).trouble)
