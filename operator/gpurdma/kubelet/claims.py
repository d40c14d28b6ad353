"""Tells a claim with admin access, which leaves its GPUs free, from a job's. The kubelet shows both alike."""

import logging
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from gpurdma.kubelet.grants import Grant
from gpurdma.model.text import printable

if TYPE_CHECKING:
    from gpurdma.kube.client import Client

log = logging.getLogger(__name__)

Json = dict[str, Any]
FindClaim = Callable[[str, str], Json | None]
"""Takes a namespace and a name. Gives the ResourceClaim, or None where there is none."""

_VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3", "v1alpha2")


def claim_finder(client: "Client") -> FindClaim:
    """Make a `FindClaim` that reads from whichever version of resource.k8s.io the cluster serves."""

    def find(namespace: str, name: str) -> Json | None:
        path = f"namespaces/{quote(namespace, safe='')}/resourceclaims/{quote(name, safe='')}"
        claims = (client.find(f"/apis/resource.k8s.io/{version}/{path}") for version in _VERSIONS)
        return next(filter(None, claims), None)

    return find


def usual_claim_finder(timeout: float) -> FindClaim:
    """Make a `FindClaim` that looks for credentials as kubectl does, but not before it is first called."""

    @cache
    def connect() -> FindClaim:
        from gpurdma.kube.client import Client
        from gpurdma.kube.credentials import find_credentials

        return claim_finder(Client(find_credentials, timeout=timeout, attempts=1))

    return lambda namespace, name: connect()(namespace, name)


class Claims:
    """Reads each claim once for as long as the kubelet lists it, since its allocation cannot change meanwhile."""

    def __init__(self, find: FindClaim, timeout: float) -> None:
        self._find = find
        self._timeout = timeout
        self._is_admin: dict[Grant, bool] = {}
        self._unreadable: set[tuple[str, str]] = set()

    def holding(self, grants: list[Grant]) -> list[Grant]:
        """Leave out the grants with admin access. One whose claim cannot be read stays, and is tried again."""
        self._is_admin = {grant: self._is_admin[grant] for grant in grants if grant in self._is_admin}
        unread: dict[tuple[str, str], list[Grant]] = {}
        for grant in grants:
            if grant.claim and grant not in self._is_admin:
                unread.setdefault((grant.namespace, grant.claim), []).append(grant)
        self._unreadable &= unread.keys()
        deadline = time.monotonic() + self._timeout
        for (namespace, name), claimed in unread.items():
            self._read(namespace, name, claimed)
            if time.monotonic() > deadline:
                break
        return [grant for grant in grants if not self._is_admin.get(grant)]

    def _read(self, namespace: str, name: str, grants: list[Grant]) -> None:
        try:
            if claim := self._find(namespace, name):
                self._is_admin |= {grant: _has_admin_access(claim, grant) for grant in grants}
        except Exception as error:  # Whatever went wrong, the safe reading is the same.
            if (namespace, name) not in self._unreadable:
                self._unreadable.add((namespace, name))
                said = f"the claim {namespace}/{name} cannot be read, so its GPUs count as in use: {error}"
                log.warning("%s", printable(said))


def _has_admin_access(claim: Json, grant: Grant) -> bool:
    """Say whether every request that got this device has admin access. One claim can hold both kinds."""
    # Kubernetes 1.31 has the field only in the request.
    requests = claim.get("spec", {}).get("devices", {}).get("requests", [])
    admin_requests = {request["name"] for request in requests if request.get("adminAccess")}
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
    access = [
        result.get("adminAccess") or result["request"] in admin_requests
        for result in results
        if (result["driver"], result["device"]) == (grant.kind, grant.device)
    ]
    return bool(access) and all(access)
