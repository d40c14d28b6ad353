"""Takes away all that the operator and the agents made, once the operator has stopped."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from gpurdma.controller.installations import find_installations, refuse_if_installed_elsewhere
from gpurdma.controller.labels.decision import label_patch
from gpurdma.controller.labels.views import view_node
from gpurdma.controller.remediation.node_taint import others_taints
from gpurdma.controller.remediation.removal import remove_remedies
from gpurdma.kube.api import AGENTS, CHECKS, METADATA_LIST, NODES, REPORTS, ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.election import LEASE_NAME, Tenure, leases

_AGENT_EXIT = 30
"""Seconds. The pod on a dead node never goes, and cannot publish either."""
_WRITERS = 8
_DELETED_AT_ONCE = 100
_MOST_CONFLICTS = 10
_ALREADY_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
"""The second is the answer for a kind whose CRD is being deleted."""


def prune(client: Client, namespace: str | None, startup_taint: str | None, timeout: float) -> Iterator[str]:
    """Remove everything, and yield a line for each step. The order keeps anything from coming back."""
    scope = f"/namespaces/{namespace}" if namespace else ""
    if namespace:
        refuse_if_installed_elsewhere(client, namespace)
    _await_no_deployment(client, namespace, timeout)
    namespaces = [namespace] if namespace else find_installations(client, None).leases
    held = [named(leases(each), LEASE_NAME) for each in namespaces]
    for lease in held:
        _await_operator(client, lease, timeout)

    daemonsets = _delete_daemonsets(client, f"/apis/apps/v1{scope}/daemonsets")
    yield f"DaemonSets deleted: {daemonsets}"
    _delete_checks(client)
    reports = _delete_reports(client, f"/api/v1{scope}/pods", min(timeout, _AGENT_EXIT))
    yield f"Reports deleted: {reports}"
    nodes = _clean_nodes(client, startup_taint)
    yield f"Nodes cleaned: {nodes}"
    yield from remove_remedies(client)
    for lease in held:
        _delete(client, lease)


def _await_no_deployment(client: Client, namespace: str | None, timeout: float) -> None:
    """Wait until no Deployment wants an operator. Between two of its pods, nobody holds the Lease."""

    def wanting() -> list[str]:
        deployments = find_installations(client, namespace).deployments
        return sorted(name for name, deployment in deployments.items() if deployment["spec"]["replicas"])

    if not _wait(lambda: not wanting(), timeout):
        raise ClusterError(
            f"the operator is still deployed in the namespace {', '.join(wanting())}: stop it first, "
            "with `helm uninstall` or by scaling its Deployment to 0"
        )


def _await_operator(client: Client, lease: str, timeout: float) -> None:
    """Wait until no operator holds the Lease."""
    tenure = Tenure()
    if not _wait(lambda: tenure.is_over(client.find(lease)), timeout):
        raise ClusterError(
            f"the operator still holds the Lease {LEASE_NAME}, and would put everything back: stop it first"
        )


def _delete_daemonsets(client: Client, collection: str) -> int:
    """Delete the agents' DaemonSets, and return their number."""
    found, _ = client.collect(collection, lambda daemonset: daemonset["metadata"], AGENTS)
    for metadata in found:
        _delete(
            client, named(f"/apis/apps/v1/namespaces/{metadata['namespace']}/daemonsets", metadata["name"])
        )
    return len(found)


def _delete_checks(client: Client) -> None:
    checks = client.find(CHECKS, METADATA_LIST)
    if checks and checks.get("items"):
        _delete(client, CHECKS)


def _delete_reports(client: Client, pods: str, timeout: float) -> int:
    """Delete the reports once the agents' pods are gone or the time is up, and return their number."""
    try:
        client.get(REPORTS, {"limit": 1}, METADATA_LIST)
        # A live agent would publish its report again.
        _wait(lambda: not client.get(pods, {**AGENTS, "limit": 1}, METADATA_LIST).get("items"), timeout)
        reports, _ = client.collect(REPORTS, lambda _: None, accept=METADATA_LIST)
        # One request for thousands would outlast the server's limit on a request.
        for _start in range(0, len(reports), _DELETED_AT_ONCE):
            client.request("DELETE", f"{REPORTS}?limit={_DELETED_AT_ONCE}")
    except ApiError as error:
        if error.code not in _ALREADY_GONE:
            raise
        return 0
    return len(reports)


def _clean_nodes(client: Client, startup_taint: str | None) -> int:
    """Take our labels, our taint and the startup taint off every Node, and return how many had any."""

    def name_and_patch(node: Json) -> tuple[str, Json | None]:
        return node["metadata"]["name"], _cleaning(node, startup_taint)

    nodes, _ = client.collect(NODES, name_and_patch)
    patches = {name: patch for name, patch in nodes if patch}
    with ThreadPoolExecutor(_WRITERS) as writers:
        list(writers.map(lambda name: _clean(client, name, patches[name], startup_taint), patches))
    return len(patches)


def _cleaning(node: Json, startup_taint: str | None) -> Json | None:
    """Make the patch that cleans a Node, or None if it is clean."""
    view = view_node(node, startup_taint, None, 0)
    if view.tainted or view.starting_since is not None:
        taints = [taint for taint in others_taints(node) if taint["key"] != startup_taint]
        return label_patch(view, {}) | {"spec": {"taints": taints}}
    return label_patch(view, {}) if view.labels else None


def _clean(client: Client, name: str, patch: Json | None, startup_taint: str | None) -> None:
    """Patch one Node, and make the patch anew whenever the Node has changed meanwhile."""
    for _ in range(_MOST_CONFLICTS):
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
        if error.code not in _ALREADY_GONE:
            raise


def _wait(condition: Callable[[], bool], timeout: float) -> bool:
    """Wait for a condition, and say whether it came true in time."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
