"""Finds the pods that an object owns, however indirectly, by following ownerReferences upward from every pod."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from gpurdma.kube.api import METADATA, METADATA_LIST, ApiError, Json, named
from gpurdma.kube.client import CONNECTIONS, Client
from gpurdma.kube.discovery import Kind


class Reference(NamedTuple):
    """An object, as one that it owns names it."""

    group: str
    kind: str
    name: str
    uid: str
    """Empty for an object that the caller may not read, which is then known by its name."""

    def stands_for(self, other: "Reference") -> bool:
        return self == other if self.uid else self == other._replace(uid="")


@dataclass
class OwnedPods:
    """The pods that were found, and where others may hide."""

    uids: set[str] = field(default_factory=set)
    unread_kinds: set[str] = field(default_factory=set)
    """The kinds of the owners that could not be read, so that it is not known whose they are."""


def pods_path(namespace: str) -> str:
    return f"{named('/api/v1/namespaces', namespace)}/pods"


def reference_to(client: Client, kind: Kind, namespace: str, name: str) -> Reference | None:
    """Looks an object up, and gives None if there is none."""
    try:
        found = client.find(kind.path(namespace, name), METADATA)
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        return Reference(kind.group, kind.name, name, uid="")
    return Reference(kind.group, kind.name, name, found["metadata"]["uid"]) if found else None


def owned_pods(client: Client, kinds: list[Kind], namespace: str, top: Reference) -> OwnedPods:
    """Finds the pods below an object. Each owner is fetched once, so a cycle ends, and a pod may be an owner too."""
    listed, _ = client.collect(pods_path(namespace), _pod_and_owners, accept=METADATA_LIST)
    owners_of: dict[Reference, list[Reference] | None] = dict(listed)
    # The best version of a kind comes first, and so wins.
    by_name = {(kind.group, kind.name): kind for kind in reversed(kinds)}
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        while unseen := [
            each for each in _all_owners(owners_of) - owners_of.keys() if not top.stands_for(each)
        ]:
            fetched = pool.map(partial(_fetch_owners, client, by_name, namespace), unseen)
            owners_of.update(zip(unseen, fetched, strict=True))
    below = _below(top, owners_of)
    return OwnedPods(
        uids={pod.uid for pod, _ in listed if pod in below},
        unread_kinds={each.kind for each, owners in owners_of.items() if owners is None},
    )


def _owners(item: Json) -> list[Reference]:
    return [
        Reference(owner["apiVersion"].rpartition("/")[0], owner["kind"], owner["name"], owner["uid"])
        for owner in item["metadata"].get("ownerReferences") or []
    ]


def _pod_and_owners(pod: Json) -> tuple[Reference, list[Reference]]:
    return Reference("", "Pod", pod["metadata"]["name"], pod["metadata"]["uid"]), _owners(pod)


def _all_owners(owners_of: Mapping[Reference, list[Reference] | None]) -> set[Reference]:
    return {owner for owners in owners_of.values() for owner in owners or ()}


def _fetch_owners(
    client: Client, kinds: Mapping[tuple[str, str], Kind], namespace: str, owned: Reference
) -> list[Reference] | None:
    """Fetches an object's owners, or gives None if it cannot be read. One that is gone has none."""
    kind = kinds.get((owned.group, owned.kind))
    if kind is None:
        return []
    try:
        found = client.find(kind.path(namespace, owned.name), METADATA)
    except ApiError:
        # It may well be another job's, so no refusal ends the search.
        return None
    return _owners(found) if found and found["metadata"].get("uid") == owned.uid else []


def _below(top: Reference, owners_of: Mapping[Reference, list[Reference] | None]) -> set[Reference]:
    """Finds all that an object owns, directly or not."""
    owned = defaultdict(list)
    for each, owners in owners_of.items():
        for owner in owners or ():
            owned[owner].append(each)
    found: set[Reference] = set()
    waiting = [each for each in owned if top.stands_for(each)]
    while waiting:
        new = set(owned[waiting.pop()]) - found
        found |= new
        waiting += new
    return found
