"""The watch on the node's own report. It only rings: what changed is then read in order with the writes."""

import logging
import math
import random
import time
from collections.abc import Callable
from typing import NoReturn

from gpurdma.kube.client import REPORTS, Client
from gpurdma.kube.credentials import ClusterError

log = logging.getLogger(__name__)


def watch_report(client: Client, node: str, ring: Callable[[str | None], None], timeout: float) -> NoReturn:
    """Rings with the report's resource version, or with None where there is no report."""
    only = {"fieldSelector": f"metadata.name={node}"}
    failures = 0
    while True:
        try:
            found, version = client.collect(REPORTS, lambda item: item["metadata"]["resourceVersion"], only)
            ring(found[0] if found else None)
            while True:
                began, seconds = time.monotonic(), math.ceil(timeout * random.uniform(0.5, 1))
                for kind, report in client.watch(REPORTS, only, version, seconds):
                    failures, version = 0, report["metadata"]["resourceVersion"]
                    if kind != "BOOKMARK":
                        ring(None if kind == "DELETED" else version)
                # A proxy that ends every watch at once must not make this a busy loop.
                time.sleep(max(0, began + 1 - time.monotonic()))
        except ClusterError as error:
            log.debug("The watch starts again: %s", error)
            time.sleep(min(2**failures, 30) * random.uniform(0.5, 1))
            failures = min(failures + 1, 5)
