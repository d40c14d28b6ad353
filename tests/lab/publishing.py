"""Writes reports as an agent does, for tests of what reads them."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from gpurdma.diagnosis.judge import judge
from gpurdma.model.base import format_time, now
from gpurdma.model.resource import Status
from tests.lab.api import NODES, REPORTS, ApiError
from tests.lab.control_plane import ControlPlane
from tests.lab.reports import Example, changed, example

_ticks = itertools.count()


@functools.cache
def _status(kind: Example, gpus: int, boot_id: str | None) -> dict[str, Any]:
    return example(kind, gpus, boot_id=boot_id).to_json()


def _heartbeat(clock_error: float = 0) -> dict[str, str]:
    """Never the same twice in a row, though tests beat many times a second."""
    stamp = format_time(now() + timedelta(seconds=clock_error))
    return {"lastHeartbeatTime": f"{stamp[:-1]}.{next(_ticks) % 1_000_000:06}Z"}


def publish(
    plane: ControlPlane,
    node: str,
    kind: Example | Status = "dmabuf",
    *,
    gpus: int = 2,
    owned: bool = True,
    **changes: Any,
) -> None:
    """For the Node's present boot. Observations are judged first. `changes` replace fields of the stored status."""
    owner = plane.request("GET", f"{NODES}/{node}")
    boot_id = owner["status"]["nodeInfo"]["bootID"] or None
    if isinstance(kind, Status):
        status = judge(changed(kind, host={"boot_id": boot_id})).to_json()
    else:
        status = _status(kind, gpus, boot_id)
    status = status | _heartbeat() | changes
    reference = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": owner["metadata"]["uid"]}
    metadata = {"name": node, "ownerReferences": [reference] if owned else []}
    try:
        plane.request(
            "POST",
            REPORTS,
            {"apiVersion": "gpurdma.io/v1alpha1", "kind": "GpuRdmaCapability", "metadata": metadata},
        )
    except ApiError as error:
        if error.status != 409:
            raise
    replacing = [{"op": "add", "path": "/status", "value": status}]
    plane.request("PATCH", f"{REPORTS}/{node}/status", replacing, content_type="application/json-patch+json")


def heartbeat(plane: ControlPlane, node: str, clock_error: float = 0) -> None:
    plane.request("PATCH", f"{REPORTS}/{node}/status", {"status": _heartbeat(clock_error)})


@contextmanager
def deeply_nested(plane: ControlPlane, node: str) -> Iterator[None]:
    """Nests the report deeper than Python reads by default, in the one field that no schema bounds.

    The report is deleted afterwards, as the lab could not list it either.
    """
    depth = 5000
    fields = '{"f:x":' * depth + "{}" + "}" * depth
    entry = '"manager":"m","operation":"Update","apiVersion":"gpurdma.io/v1alpha1","fieldsType":"FieldsV1"'
    patch = f'{{"metadata":{{"managedFields":[{{{entry},"fieldsV1":{fields}}}]}}}}'
    plane.kubectl("patch", f"gpurdmacapability/{node}", "--type=merge", f"--patch={patch}")
    try:
        assert plane.kubectl("get", "--raw", f"{REPORTS}/{node}").count("f:x") == depth
        yield
    finally:
        plane.kubectl("delete", f"gpurdmacapability/{node}")
