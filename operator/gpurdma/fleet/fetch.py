"""Fetches a fleet's Nodes and reports."""

import gc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import TypeVar

from gpurdma.check.failures import CheckDigest, check_digest
from gpurdma.fleet.digests import NodeDigest, node_digest
from gpurdma.kube.api import CHECKS, NODES, REPORTS, ApiError, Json, named
from gpurdma.kube.client import Client

T = TypeVar("T")


def fetch_all(
    client: Client, selector: str | None, keep: Callable[[Json], T]
) -> tuple[list[NodeDigest], list[T]]:
    """The selected Nodes, and what `keep` makes of every report, as a report has no labels to select by."""
    # Parsed JSON has no cycles, and the collector would walk each page's million objects many times over.
    gc.disable()
    try:
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(client.collect, NODES, node_digest, {"labelSelector": selector})
            reports, _ = client.collect(REPORTS, keep)
            return listing.result()[0], reports
    finally:
        gc.enable()


def fetch_named(
    client: Client, names: Sequence[str], keep: Callable[[Json], T]
) -> tuple[list[NodeDigest], list[T]]:
    """Those of the named Nodes and reports that exist."""
    # This tells a missing CRD from a missing report.
    client.get(REPORTS, {"limit": 1})
    with ThreadPoolExecutor(8) as pool:
        nodes, reports = (
            pool.map(client.find, [named(kind, name) for name in names]) for kind in (NODES, REPORTS)
        )
        return [node_digest(node) for node in nodes if node], [keep(report) for report in reports if report]


def fetch_checks(client: Client) -> list[CheckDigest] | None:
    """Fetch every check, or None if the user may not list them. A cluster without their CRD has none."""
    try:
        return client.collect(CHECKS, check_digest)[0]
    except ApiError as error:
        if error.code == HTTPStatus.FORBIDDEN:
            return None
        if error.code == HTTPStatus.NOT_FOUND:
            return []
        raise


def pod_places(client: Client, selector: str, namespace: str | None) -> list[tuple[str, str | None]]:
    """The namespace and the node of each selected pod. Finished pods count, as a failed job's nodes matter most."""
    path = f"{named('/api/v1/namespaces', namespace)}/pods" if namespace else "/api/v1/pods"

    def place(pod: Json) -> tuple[str, str | None]:
        return pod["metadata"]["namespace"], pod["spec"].get("nodeName")

    return client.collect(path, place, {"labelSelector": selector})[0]
