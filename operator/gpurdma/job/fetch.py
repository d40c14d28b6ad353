"""Gathers all that the caller's rights let them know of a container. It asks for no Secret, and writes nothing."""

from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from gpurdma.job import inside, spec
from gpurdma.job.container import Container
from gpurdma.job.environment import Environment, config_map_names, trace
from gpurdma.job.life import container_statuses
from gpurdma.kube.api import ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.exec import ExecError, run_in_container

_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")


class Stated(NamedTuple):
    """What the spec says of a container, with the claims and the ConfigMaps that it names."""

    container: Container
    environment: Environment


def namespaced(api: str, namespace: str, kind: str, name: str) -> str:
    """Make the API path of an object in a namespace."""
    return named(f"{named(f'{api}/namespaces', namespace)}/{kind}", name)


def _claimed_devices(client: Client, namespace: str, name: str | None) -> list[Json] | None:
    """Fetch the devices that a ResourceClaim was given, or give None if that cannot be told."""
    if not name:
        return None
    for version in _DRA_VERSIONS:
        path = namespaced(f"/apis/resource.k8s.io/{version}", namespace, "resourceclaims", name)
        if claim := client.find_if_allowed(path):
            allocation = claim.get("status", {}).get("allocation", {})
            results: list[Json] | None = allocation.get("devices", {}).get("results")
            return results
    return None


def fetch_slices(client: Client, selector: str) -> list[Json]:
    """Fetch the ResourceSlices with these fields. There are none for a caller who may not list them."""
    for version in _DRA_VERSIONS:
        path = f"/apis/resource.k8s.io/{version}/resourceslices"
        try:
            return client.collect(path, dict, {"fieldSelector": selector})[0]
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                break
    return []


def fetch_config_map(client: Client, namespace: str, name: str) -> dict[str, str] | None:
    """Fetch a ConfigMap's data, or give None if it cannot be read."""
    found = client.find_if_allowed(namespaced("/api/v1", namespace, "configmaps", name))
    return None if found is None else found.get("data", {})


def fetch_stated(
    client: Client, pod: Json, name: str, config_map: Callable[[str], dict[str, str] | None]
) -> Stated:
    """Gather what the spec says of one container. A job's pods share their ConfigMaps, so the caller gives those."""
    namespace = pod["metadata"]["namespace"]
    stated = spec.containers(pod)[name]
    claims = {own: _claimed_devices(client, namespace, claim) for own, claim in spec.claim_names(pod).items()}
    config_maps = {each: config_map(each) for each in config_map_names(stated)}
    return Stated(spec.read_container(pod, name, claims), trace(pod, stated, config_maps))


def why_not_running(pod: Json, name: str) -> str | None:
    """Say why a container cannot be entered, if it is not running."""
    state: Json = container_statuses(pod).get(name, {}).get("state", {})
    if "running" in state:
        return None
    reason = (state.get("waiting") or state.get("terminated") or {}).get("reason")
    return f"it is not running ({reason})" if reason else "it is not running"


def enter(client: Client, pod: Json, stated: Stated) -> Container:
    """Add a look inside to what the spec says of a container, where that is possible."""
    metadata = pod["metadata"]
    name = stated.container.name
    output = None
    why_not = why_not_running(pod, name)
    if not why_not:
        try:
            command = inside.command(stated.environment)
            output = run_in_container(
                client.credentials, metadata["namespace"], metadata["name"], name, command
            )
        except ExecError as error:
            why_not = "the image has no shell" if error.no_program else str(error)
    return describe(stated.container, stated.environment, output, why_not or "")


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
