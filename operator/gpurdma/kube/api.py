"""The words of the Kubernetes API: its paths, its media types and its refusals."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from gpurdma.kube.credentials import ClusterError
from gpurdma.model.vocabulary import API_VERSION, CHECK_PLURAL, PLURAL

Json = dict[str, Any]
Query = Mapping[str, str | int | None]

NODES = "/api/v1/nodes"
REPORTS = f"/apis/{API_VERSION}/{PLURAL}"
CHECKS = f"/apis/{API_VERSION}/{CHECK_PLURAL}"
AGENTS = {"labelSelector": "app.kubernetes.io/name=gpurdma,app.kubernetes.io/component=agent"}
"""The query for the agents' DaemonSet and pods."""
OPERATORS = {"labelSelector": "app.kubernetes.io/name=gpurdma,app.kubernetes.io/component=operator"}
"""The query for the operator's Deployment and pods."""
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
JSON = "application/json"


def named(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='')}"


class ApiError(ClusterError):
    """The server answered, and refused."""

    def __init__(self, code: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


def has_code(error: object, *codes: int) -> bool:
    return isinstance(error, ApiError) and error.code in codes


def is_conflict(error: ClusterError) -> bool:
    return has_code(error, HTTPStatus.CONFLICT)


def is_transient(error: ClusterError) -> bool:
    """Tells a server that is away, overloaded or failing from one that refuses."""
    if not isinstance(error, ApiError):
        return True
    return error.code == HTTPStatus.TOO_MANY_REQUESTS or error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
