"""Finds the pods that the user means, or ends the command with one line."""

from collections.abc import Callable
from contextlib import suppress

from gpurdma.cli.output import fail, warn
from gpurdma.cli.sources import NODE_NAME
from gpurdma.fleet import exit_codes
from gpurdma.job.fetch import namespaced
from gpurdma.kube.api import ApiError, Json, Query
from gpurdma.kube.client import Client
from gpurdma.kube.discovery import kind_called, served_kinds
from gpurdma.kube.owners import owned_pods, pods_path, reference_to
from gpurdma.model.text import joined, listed, natural


def named_pod(client: Client, namespace: str, name: str) -> Json:
    pod = client.find(namespaced("/api/v1", namespace, "pods", name)) if NODE_NAME.fullmatch(name) else None
    if pod is None:
        fail(f"there is no pod named {name} in the namespace {namespace}")
    return pod


def _list_pods(client: Client, path: str, query: Query, is_wanted: Callable[[Json], bool]) -> list[Json]:
    """List pods in the order of their names. Only those that are wanted are held."""

    def keep(pod: Json) -> Json | None:
        pod["metadata"].pop("managedFields", None)
        return pod if is_wanted(pod) else None

    kept, _ = client.collect(path, keep, query)
    return sorted(filter(None, kept), key=lambda pod: natural(pod["metadata"]["name"]))


def pods_of(client: Client, namespace: str, word: str, name: str) -> list[Json]:
    """Fetch the pods that an object owns, however indirectly. `word` is its kind, as kubectl takes it."""
    kinds = served_kinds(client)
    kind = kind_called(word, kinds)
    if kind is None:
        fail(f"{word}/{name} is not a file, and the cluster has no kind named {word}")
    top = reference_to(client, kind, namespace, name) if NODE_NAME.fullmatch(name) else None
    if top is None:
        place = f" in the namespace {namespace}" if kind.is_namespaced else ""
        fail(f"there is no {kind.name} named {name}{place}")
    owned = owned_pods(client, kinds, namespace, top)
    pods = _list_pods(client, pods_path(namespace), {}, lambda pod: pod["metadata"]["uid"] in owned.uids)
    doubt = ""
    if owned.unread_kinds:
        unread = joined(sorted(owned.unread_kinds), "or")
        doubt = f"pods that are owned through a {unread} are left out, as you cannot read that: --pods selects by label"
    if not pods:
        message = f"the {kind.name} {name} has no pods in the namespace {namespace}"
        fail(f"{message}; {doubt}" if doubt else message, exit_codes.UNKNOWN)
    if doubt:
        warn(doubt)
    return pods


def selected_pods(client: Client, namespace: str, selector: str, *, may_be_elsewhere: bool) -> list[Json]:
    """Fetch the pods with these labels, which have to be of one namespace."""
    query = {"labelSelector": selector}
    pods = _list_pods(client, pods_path(namespace), query, bool)
    if not pods and may_be_elsewhere:
        # A job's owner may list only the pods of their own namespace.
        with suppress(ApiError):
            pods = _list_pods(client, "/api/v1/pods", query, bool)
    if not pods:
        fail(f"no pod in the namespace {namespace} matches {selector}", exit_codes.UNKNOWN)
    namespaces = sorted({pod["metadata"]["namespace"] for pod in pods})
    if len(namespaces) > 1:
        fail(f"pods in {listed(namespaces)} match {selector}: choose a namespace with -n")
    return pods
