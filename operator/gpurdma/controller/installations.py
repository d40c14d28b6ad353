"""Tells where gpurdma is installed, so that `prune` takes nothing from an installation that it was not meant for.

Reports, checks and labels belong to no namespace. Whichever one is named, they are those of the whole cluster.
"""

import time
from dataclasses import dataclass
from http import HTTPStatus

from gpurdma.kube.api import AGENTS, OPERATORS, ApiError, Json, Query
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.election import LEASE_NAME, Tenure

_APPS = "/apis/apps/v1"
_COORDINATION = "/apis/coordination.k8s.io/v1"


@dataclass(frozen=True)
class Installations:
    """The objects that show an installation, each by its namespace."""

    deployments: dict[str, Json]
    daemonsets: dict[str, Json]
    leases: dict[str, Json]

    @property
    def namespaces(self) -> set[str]:
        return {*self.deployments, *self.daemonsets, *self.leases}


def find_installations(client: Client, namespace: str | None) -> Installations:
    """Finds those in the namespace, or in all. It leaves out what is being deleted, or may not be listed there."""
    scope = f"/namespaces/{namespace}" if namespace else ""

    def listed(api: str, plural: str, query: Query) -> dict[str, Json]:
        try:
            found, _ = client.collect(f"{api}{scope}/{plural}", lambda one: one, query)
        except ApiError as error:
            if error.code == HTTPStatus.FORBIDDEN and namespace:
                return {}
            raise
        return {
            one["metadata"]["namespace"]: one for one in found if "deletionTimestamp" not in one["metadata"]
        }

    return Installations(
        deployments=listed(_APPS, "deployments", OPERATORS),
        daemonsets=listed(_APPS, "daemonsets", AGENTS),
        leases=listed(_COORDINATION, "leases", {"fieldSelector": f"metadata.name={LEASE_NAME}"}),
    )


def refuse_if_installed_elsewhere(client: Client, namespace: str) -> None:
    """Raises ClusterError if another namespace has an operator, or has any of ours while this one has none."""
    try:
        everywhere = find_installations(client, None)
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        if find_installations(client, namespace).namespaces:
            return
        raise ClusterError(
            f"the namespace {namespace} shows no installation, and another may hold one: {error}"
        ) from error
    others = everywhere.namespaces - {namespace}
    if namespace in everywhere.namespaces:
        others = {one for one in others if one in everywhere.deployments or _renews_its_lease(client, one)}
    if others:
        raise ClusterError(
            f"gpurdma is installed in the namespace {', '.join(sorted(others))}, and pruning {namespace} would take "
            "its reports, checks and labels. Nothing was removed. Name that namespace, or none to prune them all"
        )


def _renews_its_lease(client: Client, namespace: str) -> bool:
    """Watches the namespace's Lease until it changes or runs out."""
    tenure = Tenure()
    first = find_installations(client, namespace).leases.get(namespace)
    lease = first
    while not tenure.is_over(lease):
        if lease != first:
            return True
        time.sleep(0.5)
        lease = find_installations(client, namespace).leases.get(namespace)
    return False
