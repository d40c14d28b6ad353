"""Gathers all that the caller's rights let them know of a container. It asks for no Secret, and writes nothing."""

from dataclasses import replace
from http import HTTPStatus

from gpurdma.job import inside, spec
from gpurdma.job.container import Container
from gpurdma.job.environment import Environment, config_map_names, trace
from gpurdma.kube.api import ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.exec import ExecError, run_in_container

_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")


def namespaced(api: str, namespace: str, kind: str, name: str) -> str:
    """Make the API path of an object in a namespace."""
    return named(f"{named(f'{api}/namespaces', namespace)}/{kind}", name)


def find_if_allowed(client: Client, path: str) -> Json | None:
    """Fetch an object, or give None if it does not exist or the caller may not read it."""
    try:
        return client.find(path)
    except ApiError as error:
        if error.code == HTTPStatus.FORBIDDEN:
            return None
        raise


def _claimed_devices(client: Client, namespace: str, name: str | None) -> list[Json] | None:
    """Fetch the devices that a ResourceClaim was given, or give None if that cannot be told."""
    if not name:
        return None
    for version in _DRA_VERSIONS:
        path = namespaced(f"/apis/resource.k8s.io/{version}", namespace, "resourceclaims", name)
        if claim := find_if_allowed(client, path):
            allocation = claim.get("status", {}).get("allocation", {})
            results: list[Json] | None = allocation.get("devices", {}).get("results")
            return results
    return None


def _config_map(client: Client, namespace: str, name: str) -> dict[str, str] | None:
    """Fetch a ConfigMap's data, or give None if it cannot be read."""
    found = find_if_allowed(client, namespaced("/api/v1", namespace, "configmaps", name))
    return None if found is None else found.get("data", {})


def _why_not_running(pod: Json, name: str) -> str | None:
    """Say why a container cannot be entered, if it is not running."""
    statuses = [*pod["status"].get("containerStatuses", []), *pod["status"].get("initContainerStatuses", [])]
    state: Json = next((each.get("state", {}) for each in statuses if each["name"] == name), {})
    if "running" in state:
        return None
    reason = (state.get("waiting") or state.get("terminated") or {}).get("reason")
    return f"it is not running ({reason})" if reason else "it is not running"


def fetch_container(client: Client, pod: Json, name: str) -> Container:
    """Gather what is known of one container of a pod, with a look inside where that is possible."""
    namespace = pod["metadata"]["namespace"]
    stated = spec.containers(pod)[name]
    claims = {own: _claimed_devices(client, namespace, claim) for own, claim in spec.claim_names(pod).items()}
    config_maps = {each: _config_map(client, namespace, each) for each in config_map_names(stated)}
    environment = trace(pod, stated, config_maps)
    container = spec.read_container(pod, name, claims)
    output = None
    why_not = _why_not_running(pod, name)
    if not why_not:
        try:
            command = inside.command(environment)
            output = run_in_container(client.credentials, namespace, pod["metadata"]["name"], name, command)
        except ExecError as error:
            why_not = "the image has no shell" if error.no_program else str(error)
    return describe(container, environment, output, why_not or "")


def describe(container: Container, environment: Environment, output: str | None, why_not: str) -> Container:
    """Add what the script printed to what the spec says, or else why there is nothing to add."""
    if output is not None:
        try:
            look = inside.read_look(output, environment)
            return replace(container, inside=look.inside, variables=look.variables)
        except ValueError:
            why_not = "its shell gave no whole answer"
    return replace(
        container,
        variables=environment.from_outside(),
        unread_sources=tuple(environment.unread_sources),
        why_not_inside=why_not,
    )
