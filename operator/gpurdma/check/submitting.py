"""Makes a GpuRdmaCheck, follows it to its end, and finds the devices that it names."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from pydantic import ValidationError

from gpurdma.check.records import records_of
from gpurdma.kube.api import CHECKS, REPORTS, Json, has_code, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.heartbeat import seconds
from gpurdma.model.check import FINISHED, Check, CheckSpec, RailRecord
from gpurdma.model.resource import Status

_GRACE_SECONDS = 45
"""How long the operator may take over a step. It leaves room for a change of leader."""
_RELIST_SECONDS = 15
_READERS = 8


class Abandoned(Exception):
    """The check will have no result. The message says why."""


Devices = dict[tuple[str, str], RailRecord]
"""By node and NIC."""


def new_name() -> str:
    """Choose a check's name. With a name of the server's choice, a request that is sent again would make two."""
    return f"check-{secrets.token_hex(4)}"


def create(client: Client, name: str, spec: CheckSpec, metadata: Json | None = None) -> Check:
    """Store a new check. If it is there already, an earlier attempt made it and the answer was lost."""
    check = Check(metadata={"name": name, **(metadata or {})}, spec=spec)
    try:
        stored = client.request("POST", CHECKS, check.to_json())
    except ClusterError as error:
        if not has_code(error, HTTPStatus.CONFLICT):
            raise
        stored = client.get(named(CHECKS, name))
    return Check.model_validate(stored)


def follow(client: Client, check: Check) -> Iterator[Check]:
    """Yield the check with each new status, of which the last is finished.

    It may wait for its turn for any time, as long as the checks ahead of it show that an operator is at work.
    """
    if check.status:
        yield check
    while not (check.status and check.status.phase in FINISHED):
        timeout = _GRACE_SECONDS
        if check.status:
            timeout += check.spec.timeout_seconds
        if newer := _next_status(client, check, timeout):
            check = newer
            yield check
        elif not check.status:
            raise Abandoned(f"{check.name} was not taken up in {timeout} s. Is the operator running?")
        elif check.status.phase != "Pending" or not _is_queue_moving(client):
            raise Abandoned(
                f"{check.name} has not moved on ({check.status.message}) in {timeout} s. Is the operator running?"
            )


def _next_status(client: Client, check: Check, timeout: float) -> Check | None:
    """Wait until the check's status differs, and return None if the time runs out first."""
    for _, stored in client.follow(CHECKS, [check.name], seconds=timeout, relist_after=_RELIST_SECONDS):
        if stored is None or stored["metadata"]["uid"] != check.metadata["uid"]:
            raise Abandoned(f"{check.name} was deleted before it ended")
        newer = Check.model_validate(stored)
        if newer.status != check.status:
            return newer
    return None


def _is_queue_moving(client: Client) -> bool:
    """Say whether some check is running within its own timeout, or has only just ended."""
    ends, _ = client.collect(CHECKS, _latest_end)
    return any(end is not None and client.now() < end + _GRACE_SECONDS for end in ends)


def _latest_end(check: Json) -> float | None:
    """Return when a check ended or must end, by the server's clock, or None if it has not begun."""
    status = check.get("status", {})
    if ended := seconds(status.get("completionTime")):
        return ended
    # A check that loads a few pairs at a time outlasts its timeout, and writes its status as it goes on.
    if began := seconds(status.get("progressTime") or status.get("startTime")):
        return began + float(check["spec"]["timeoutSeconds"])
    return None


def fetch_devices(client: Client, nodes: list[str]) -> Devices:
    """Fetch each rail's hardware from the nodes' present reports. A check holds only that of blamed rails."""
    devices: Devices = {}
    with ThreadPoolExecutor(_READERS) as pool:
        for of_one_node in pool.map(lambda node: _devices_of(client, node), nodes):
            devices.update(of_one_node)
    return devices


def _devices_of(client: Client, node: str) -> Devices:
    report = client.find(named(REPORTS, node)) or {}
    try:
        status = Status.model_validate(report.get("status", {}))
    except ValidationError:
        return {}
    return {(node, nic): record for nic, record in records_of(status).items()}
