"""Fetches what the cluster knows of a job's nodes. A report or a Node that is missing or forbidden ends nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus

from gpurdma.check.members import ZONE_LABEL
from gpurdma.diagnosis.judge import judge
from gpurdma.job import slices, spec
from gpurdma.job.answer import JobFinding
from gpurdma.job.fetch import fetch_slices
from gpurdma.job.life import uid_on_node
from gpurdma.job.member import JobNode
from gpurdma.job.whole import SLICE_DENIES_RDMA
from gpurdma.kube.api import METADATA_LIST, NODES, REPORTS, ApiError, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.owners import pods_path
from gpurdma.model.resource import Status
from gpurdma.model.slices import present_devices
from gpurdma.model.text import listed, natural
from gpurdma.model.validity import NO_REPORT, WITHDRAWALS, grounds_of, state_of, why_withdrawn
from gpurdma.reportfile.limits import UnreadableError
from gpurdma.reportfile.reports import report_from

_MOST_NODES_COMPARED = 16


def _find(client: Client, collection: str, name: str) -> tuple[Json | None, bool]:
    """Fetch an object, and say whether the caller was refused."""
    try:
        return client.find(named(collection, name)), False
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        return None, True


def _not_ready_since(node: Json) -> datetime | None:
    for condition in node.get("status", {}).get("conditions", []):
        if (
            condition["type"] == "Ready"
            and condition["status"] != "True"
            and condition.get("lastTransitionTime")
        ):
            return datetime.fromisoformat(condition["lastTransitionTime"])
    return None


def _judged(stored: Json, settings: Mapping[str, object]) -> Status:
    """Judge a report afresh, so it does not matter if its stored verdict is a newer version's."""
    observed = report_from(stored, lambda *_: None).status or Status()
    return observed if observed.refusal else judge(observed.but(**settings))


def fetch_node(client: Client, name: str, settings: Mapping[str, object]) -> JobNode:
    """Fetch a Node and its report. `settings` replace those of the report."""
    stored, is_report_hidden = _find(client, REPORTS, name)
    node, is_hidden = _find(client, NODES, name)
    status = None
    lapse: str | None = "you may not read its report" if is_report_hidden else "it has no report"
    if stored and stored.get("status"):
        is_deleted = node is None and not is_hidden
        reason = (
            NO_REPORT if is_deleted else why_withdrawn(grounds_of(stored), state_of(node) if node else None)
        )
        lapse = WITHDRAWALS[reason] if reason else None
        try:
            status = _judged(stored, settings)
        except UnreadableError as error:
            lapse = f"its report cannot be read: {error}"
    return JobNode(
        name=name,
        status=status,
        lapse=lapse,
        zone=node["metadata"].get("labels", {}).get(ZONE_LABEL) if node else None,
        offered=spec.offered_rdma(node or {}),
        not_ready_since=_not_ready_since(node or {}),
        is_hidden=is_hidden,
    )


def fetch_nic_drivers(client: Client, node: JobNode) -> set[str]:
    """Name the DRA drivers that publish a node's NICs."""
    devices = present_devices(fetch_slices(client, f"spec.nodeName={node.name}"))
    return slices.nic_drivers(devices, node.status or Status())


def why_claims_wait(client: Client, pods: Sequence[Json]) -> Iterator[JobFinding]:
    """Note rails that DraNet publishes without RDMA, if a pod with a claim is on no node yet.

    Such a driver is wrong on all like nodes, so only those with the most such devices are compared with their reports.
    """
    waiting = [
        pod["metadata"]["name"] for pod in pods if spec.claim_names(pod) and not pod["spec"].get("nodeName")
    ]
    if not waiting:
        return
    by_node = defaultdict(list)
    for each in fetch_slices(client, f"spec.driver={slices.DRANET}"):
        by_node[each["spec"].get("nodeName")].append(each)
    devices = {node: present_devices(published) for node, published in by_node.items() if node}
    counts = Counter(
        node for node in sorted(devices, key=natural) for _ in slices.without_rdma(devices[node])
    )
    denied = {}
    for name, _ in counts.most_common(_MOST_NODES_COMPARED):
        if rails := slices.denied_rails(devices[name], fetch_node(client, name, {}).status or Status()):
            denied[name] = rails
    if denied:
        node, rails = next(iter(denied.items()))
        yield JobFinding(
            code=SLICE_DENIES_RDMA,
            severity="error",
            message=f"The ResourceSlice of {node} says dra.net/rdma: false for {listed(rails)}, which have passed the "
            "probe's own RDMA transfer. A claim that selects on that attribute cannot get them.",
            fix="Update DraNet, of which early releases did not know IPoIB interfaces, or select the NICs by "
            "dra.net/pciAddress.",
            devices=rails,
            nodes=list(denied),
            pods=waiting,
        )


def fetch_pod_names(client: Client, node: str) -> dict[str, str]:
    """Name a node's pods by their UIDs, as NAMESPACE/NAME. A user who may not list all gets their own namespace's."""

    def uid_and_name(pod: Json) -> tuple[str, str]:
        return uid_on_node(pod), f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"

    for path in ("/api/v1/pods", pods_path(client.credentials.namespace)):
        with suppress(ApiError):
            return dict(
                client.collect(path, uid_and_name, {"fieldSelector": f"spec.nodeName={node}"}, METADATA_LIST)[
                    0
                ]
            )
    return {}
