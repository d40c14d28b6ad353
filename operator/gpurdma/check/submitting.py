"""Making a GpuRdmaCheck, following it to its end, and finding the devices that it names."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pydantic import ValidationError

from gpurdma.kube.api import CHECKS, REPORTS, Json, is_transient, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.check import FINISHED, Check, CheckSpec
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status

EXIT_CODES = {"Passed": 0, "Failed": 1, "Incomplete": 3}

_TAKEN_UP_SECONDS = 45
"""Room for a change of leader."""


class Abandoned(Exception):
    """The check will have no result. The message says why."""


class Hardware(NamedTuple):
    """What a vendor asks for, of one rail."""

    nic: Nic
    gpus: list[Gpu]


def create(client: Client, spec: CheckSpec) -> Check:
    check = Check(metadata={"generateName": "check-"}, spec=spec)
    return Check.model_validate(client.request("POST", CHECKS, check.to_json()))


def _changes(client: Client, name: str, seconds: int) -> Iterator[Json | None]:
    only = {"fieldSelector": f"metadata.name={name}"}
    found, version = client.collect(CHECKS, lambda item: item, only)
    yield found[0] if found else None
    for kind, check in client.watch(CHECKS, only, version, seconds):
        if kind != "BOOKMARK":
            yield None if kind == "DELETED" else check


def follow(client: Client, check: Check) -> Iterator[Check]:
    """Each new status, of which the last is finished. It bears an API server that is away for a while."""
    since = time.monotonic()
    if check.status:
        yield check
    while not (check.status and check.status.phase in FINISHED):
        patience = _TAKEN_UP_SECONDS + (check.spec.timeout_seconds if check.status else 0)
        if (left := since + patience - time.monotonic()) <= 0:
            what = f"has not moved on ({check.status.message})" if check.status else "was not taken up"
            raise Abandoned(f"{check.name} {what} in {patience} s. Is the operator running?")
        try:
            for stored in _changes(client, check.name, min(math.ceil(left), 15)):
                if stored is None or stored["metadata"]["uid"] != check.metadata["uid"]:
                    raise Abandoned(f"{check.name} was deleted before it ended")
                if (newer := Check.model_validate(stored)).status != check.status:
                    check, since = newer, time.monotonic()
                    yield check
                if check.status and check.status.phase in FINISHED:
                    return
        except ClusterError as error:
            if not is_transient(error) or left <= 1:
                raise
            time.sleep(1)


def hardware(client: Client, nodes: list[str]) -> dict[tuple[str, str], Hardware]:
    """By node and NIC, from the nodes' present reports. A check is too small to hold serial numbers."""

    def of_node(node: str) -> dict[tuple[str, str], Hardware]:
        try:
            status = Status.model_validate((client.find(named(REPORTS, node)) or {}).get("status") or {})
        except ValidationError:
            return {}
        return {
            (node, nic.name): Hardware(
                nic, [gpu for gpu in status.known_gpus if nic.name in (gpu.rail_names)]
            )
            for nic in status.known_nics
        }

    with ThreadPoolExecutor(8) as pool:
        return {rail: devices for found in pool.map(of_node, nodes) for rail, devices in found.items()}
