"""Removes the device taints and the condition, for `gpurdma prune`.

The chart grants the rights for each only while it is on. So a refusal is told of, and stops no uninstall.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from gpurdma.controller.labels.views import PROBLEM, view_problem
from gpurdma.controller.remediation.condition import REMOVAL
from gpurdma.controller.remediation.resources import OUR_RULES, RULES
from gpurdma.kube.api import NODES, STRATEGIC_PATCH, ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.model.slices import GROUP, VERSIONS, version_serving

_WRITERS = 8


def remove_remedies(client: Client) -> Iterator[str]:
    """Removes both, and yields a line for each kind that there was any of."""
    steps: dict[str, Callable[[Client], int]] = {
        "Device taints": _remove_taints,
        f"{PROBLEM} conditions": remove_conditions,
    }
    for what, remove in steps.items():
        try:
            if count := remove(client):
                yield f"{what} removed: {count}"
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            yield f"{what} skipped: {error}"


def remove_conditions(client: Client) -> int:
    """Removes the condition from every Node, and counts those that had it."""
    nodes, _ = client.collect(NODES, lambda node: (node["metadata"]["name"], view_problem(node)))
    paths = [f"{named(NODES, name)}/status" for name, problem in nodes if problem]
    return _send_to_each(client, "PATCH", paths, REMOVAL)


def _remove_taints(client: Client) -> int:
    discovery = {version: client.find(f"/apis/{GROUP}/{version}") for version in VERSIONS}
    api_version = version_serving(RULES, discovery)
    if not api_version:
        return 0
    rules = f"/apis/{api_version}/{RULES}"
    paths, _ = client.collect(rules, lambda rule: named(rules, rule["metadata"]["name"]), OUR_RULES)
    return _send_to_each(client, "DELETE", paths)


def _send_to_each(client: Client, method: str, paths: list[str], patch: Json | None = None) -> int:
    headers = {"Content-Type": STRATEGIC_PATCH} if patch else {}

    def send(path: str) -> None:
        try:
            client.request(method, path, patch, headers)
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise

    with ThreadPoolExecutor(_WRITERS) as writers:
        return len(list(writers.map(send, paths)))
