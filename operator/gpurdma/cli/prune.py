"""Takes away all that the operator and the agents made, once the operator has stopped."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from gpurdma.controller.installations import find_installations, refuse_if_installed_elsewhere
from gpurdma.controller.labels.decision import label_patch, lifting
from gpurdma.controller.labels.views import view_node
from gpurdma.controller.remediation.removal import remove_remedies
from gpurdma.kube.api import AGENTS, CHECKS, METADATA_LIST, NODES, REPORTS, ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.election import LEASE_NAME, Tenure, leases

_AGENT_EXIT = 30
"""Seconds. The pod on a dead node never goes, and cannot publish either."""
_WRITERS = 8


def prune(client: Client, namespace: str | None, startup_taint: str | None, timeout: float) -> Iterator[str]:
    """Yields a line for each step. The order keeps anything from coming back."""
    scope = f"/namespaces/{namespace}" if namespace else ""
    if namespace:
        refuse_if_installed_elsewhere(client, namespace)
    _await_no_deployment(client, namespace, timeout)
    found = [namespace] if namespace else find_installations(client, None).leases
    held = [named(leases(one), LEASE_NAME) for one in found]
    for lease in held:
        _await_operator(client, lease, timeout)

    daemonsets, _ = client.collect(f"/apis/apps/v1{scope}/daemonsets", lambda one: one["metadata"], AGENTS)
    for one in daemonsets:
        _delete(client, named(f"/apis/apps/v1/namespaces/{one['namespace']}/daemonsets", one["name"]))
    yield f"DaemonSets deleted: {len(daemonsets)}"

    if (client.find(CHECKS, METADATA_LIST) or {}).get("items"):
        _delete(client, CHECKS)
    yield f"Reports deleted: {_delete_reports(client, f'/api/v1{scope}/pods', min(timeout, _AGENT_EXIT))}"

    def patch_of(node: Json) -> tuple[str, Json | None]:
        return node["metadata"]["name"], _cleaning(node, startup_taint)

    dirty = [(name, patch) for name, patch in client.collect(NODES, patch_of)[0] if patch]
    with ThreadPoolExecutor(_WRITERS) as writers:
        list(writers.map(lambda one: _clean(client, one[0], one[1], startup_taint), dirty))
    yield f"Nodes cleaned: {len(dirty)}"
    yield from remove_remedies(client)
    for lease in held:
        _delete(client, lease)


def _await_no_deployment(client: Client, namespace: str | None, timeout: float) -> None:
    """Waits until no Deployment wants an operator. Between two of its pods, nobody holds the Lease."""

    def wanting() -> list[str]:
        deployments = find_installations(client, namespace).deployments
        return sorted(name for name, deployment in deployments.items() if deployment["spec"]["replicas"])

    if not _wait(lambda: not wanting(), timeout):
        raise ClusterError(
            f"the operator is still deployed in the namespace {', '.join(wanting())}: stop it first, "
            "with `helm uninstall` or by scaling its Deployment to 0"
        )


def _await_operator(client: Client, lease: str, timeout: float) -> None:
    tenure = Tenure()
    if not _wait(lambda: tenure.is_over(client.find(lease)), timeout):
        raise ClusterError(
            f"the operator still holds the Lease {LEASE_NAME}, and would put everything back: stop it first"
        )


def _delete_reports(client: Client, pods: str, patience: float) -> int:
    try:
        client.get(REPORTS, {"limit": 1}, METADATA_LIST)
        # A live agent would publish its report again.
        _wait(lambda: not client.get(pods, {**AGENTS, "limit": 1}, METADATA_LIST).get("items"), patience)
        count = len(client.collect(REPORTS, lambda _: None, accept=METADATA_LIST)[0])
        # In pages, since one request for thousands would outlast the server's limit on a request.
        for _ in range(0, count, 100):
            client.request("DELETE", f"{REPORTS}?limit=100")
    except ApiError as error:
        # They went, or are going, with their CRD.
        if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            raise
        return 0
    return count


def _cleaning(node: Json, startup_taint: str | None) -> Json | None:
    view = view_node(node, startup_taint, None, 0)
    if view.starting_since is not None:
        return label_patch(view, {}) | lifting(node, startup_taint)
    return label_patch(view, {}) if view.labels else None


def _clean(client: Client, name: str, patch: Json | None, startup_taint: str | None) -> None:
    for _ in range(10):
        if patch is None:
            return
        try:
            client.patch(named(NODES, name), patch)
            return
        except ApiError as error:
            if error.code not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
        node = client.find(named(NODES, name))
        patch = node and _cleaning(node, startup_taint)
    raise ClusterError(f"the node {name} changes faster than it can be cleaned: run this again")


def _delete(client: Client, path: str) -> None:
    try:
        client.request("DELETE", path)
    except ApiError as error:
        # The second is the answer for a kind whose CRD is being deleted.
        if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            raise


def _wait(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
