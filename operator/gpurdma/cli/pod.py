"""`gpurdma explain pod/NAME`."""

from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from gpurdma.cli.output import Format, fail, print_data
from gpurdma.cli.render.pod import print_markdown, print_table
from gpurdma.cli.sources import NODE_NAME, cluster, node_and_lapse, validated
from gpurdma.diagnosis.judge import judge
from gpurdma.fleet.lapses import LAPSES
from gpurdma.job import spec
from gpurdma.job.explanation import JobAnswer, explain_job
from gpurdma.job.fetch import fetch_container, namespaced
from gpurdma.job.placement import JobOnNode
from gpurdma.kube.api import REPORTS, Json, named
from gpurdma.kube.client import Client
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import API_VERSION

_EXIT_CODES: dict[JobAnswer, int] = {"clear": 0, "blocked": 1, "unknown": 3}


def _cannot_tell(message: str) -> NoReturn:
    fail(message, _EXIT_CODES["unknown"])


def _placed_pod(client: Client, namespace: str, name: str) -> Json:
    if not NODE_NAME.fullmatch(namespace):
        fail(f"{namespace} is not a namespace's name")
    pod = client.find(namespaced("/api/v1", namespace, "pods", name)) if NODE_NAME.fullmatch(name) else None
    if pod is None:
        fail(f"there is no pod named {name} in the namespace {namespace}")
    node, phase = pod["spec"].get("nodeName"), pod["status"].get("phase")
    if phase in ("Succeeded", "Failed"):
        hint = f": `kubectl gpurdma explain {node}` explains its node" if node else ""
        _cannot_tell(f"pod {name} has finished ({phase}){hint}")
    if not node:
        conditions = pod["status"].get("conditions", [])
        why = next((each.get("message") for each in conditions if each["type"] == "PodScheduled"), None)
        _cannot_tell(f"pod {name} is not on a node yet" + (f": {why}" if why else ""))
    return pod


def _stored_report(client: Client, node: str) -> Json:
    if (stored := client.find(named(REPORTS, node))) is None:
        # This tells a missing CRD from a missing report.
        client.get(f"/apis/{API_VERSION}")
    if not (stored and stored.get("status")):
        _cannot_tell(f"the pod's node, {node}, has no report yet: `kubectl gpurdma status` says why")
    return stored


def explain_pod(
    name: str,
    namespace: str | None,
    container: str | None,
    *,
    settings: Mapping[str, object],
    strict: bool,
    output: Format,
    kubeconfig: Path | None,
    context: str | None,
) -> int:
    """Prints the explanation, and returns the exit code. `settings` replace those of the node's report."""
    with cluster(kubeconfig, context) as client:
        namespace = namespace or client.credentials.namespace
        pod = _placed_pod(client, namespace, name)
        if container and container not in (names := spec.containers(pod)):
            fail(f"pod {name} has no container named {container}: choose one of {', '.join(names)}")
        node_name = pod["spec"]["nodeName"]
        stored = _stored_report(client, node_name)
        status = judge((validated(node_name, stored).status or Status()).but(**settings))
        node, reason = node_and_lapse(client, stored)
        seen = fetch_container(client, pod, container or spec.main_container(pod))
    lapse = LAPSES[reason] if reason else None
    explanation = explain_job(JobOnNode(seen, status, spec.offered_rdma(node or {})), node_name, lapse)
    if output in (Format.JSON, Format.YAML):
        print_data(
            {"metadata": {"name": name, "namespace": namespace}, "status": explanation.to_json()}, output
        )
    else:
        (print_markdown if output is Format.MARKDOWN else print_table)(f"{namespace}/{name}", explanation)
    return (
        1 if strict and any(each.fault for each in explanation.findings) else _EXIT_CODES[explanation.answer]
    )
