"""Explains a job's pod, for `gpurdma explain pod/NAME`: fetches it with its node's report, and draws the answer."""

from collections.abc import Iterator, Mapping
from typing import NoReturn

from rich.text import Text

from gpurdma.cli.output import Format, fail, print_data
from gpurdma.cli.render import markdown, terminal
from gpurdma.cli.sources import NODE_NAME, find_report, node_and_withdrawal, validated
from gpurdma.diagnosis.judge import judge
from gpurdma.fleet import exit_codes
from gpurdma.job import spec
from gpurdma.job.explanation import Explanation, explain_job
from gpurdma.job.fetch import fetch_container, namespaced
from gpurdma.job.placement import JobOnNode
from gpurdma.kube.api import Json
from gpurdma.kube.client import Client
from gpurdma.model.resource import Status
from gpurdma.model.text import clipped
from gpurdma.model.validity import WITHDRAWALS

_ANSWERS = {
    "clear": "nothing stands in its way",
    "blocked": "something stands in its way",
    "unknown": "cannot tell",
}
_ANSWER_STYLES = {"clear": "bold green", "blocked": "bold red", "unknown": "bold yellow"}
_LONGEST_VALUE = 200


def fetch_explanation(
    client: Client, namespace: str, name: str, container: str | None, settings: Mapping[str, object]
) -> Explanation:
    """Hold one of a pod's containers against its node's report. `settings` replace those of the report."""
    pod = _placed_pod(client, namespace, name)
    containers = spec.containers(pod)
    if container and container not in containers:
        fail(f"pod {name} has no container named {container}: choose one of {', '.join(containers)}")
    node_name = pod["spec"]["nodeName"]
    stored = find_report(client, node_name)
    if stored is None:
        _cannot_tell(f"the pod's node, {node_name}, has no report yet: `kubectl gpurdma status` says why")
    observed = validated(stored).status or Status()
    status = judge(observed.but(**settings))
    node, reason = node_and_withdrawal(client, stored)
    seen = fetch_container(client, pod, container or spec.main_container(pod))
    job = JobOnNode(seen, status, spec.offered_rdma(node or {}))
    return explain_job(job, node_name, WITHDRAWALS[reason] if reason else None)


def _placed_pod(client: Client, namespace: str, name: str) -> Json:
    """Fetch a pod that is on a node and has not finished, or end the command."""
    if not NODE_NAME.fullmatch(namespace):
        fail(f"{namespace} is not a namespace's name")
    pod = None
    if NODE_NAME.fullmatch(name):
        pod = client.find(namespaced("/api/v1", namespace, "pods", name))
    if pod is None:
        fail(f"there is no pod named {name} in the namespace {namespace}")
    node = pod["spec"].get("nodeName")
    phase = pod["status"].get("phase")
    if phase in ("Succeeded", "Failed"):
        hint = f": `kubectl gpurdma explain {node}` explains its node" if node else ""
        _cannot_tell(f"pod {name} has finished ({phase}){hint}")
    if not node:
        for condition in pod["status"].get("conditions", []):
            if condition["type"] == "PodScheduled" and condition.get("message"):
                _cannot_tell(f"pod {name} is not on a node yet: {condition['message']}")
        _cannot_tell(f"pod {name} is not on a node yet")
    return pod


def _cannot_tell(message: str) -> NoReturn:
    fail(message, exit_codes.UNKNOWN)


def print_explanation(namespace: str, name: str, explanation: Explanation, output: Format) -> None:
    if output is Format.TABLE:
        _print_table(f"{namespace}/{name}", explanation)
    elif output is Format.MARKDOWN:
        _print_markdown(f"{namespace}/{name}", explanation)
    else:
        metadata = {"name": name, "namespace": namespace}
        print_data({"metadata": metadata, "status": explanation.to_json()}, output)


def _print_table(title: str, explanation: Explanation) -> None:
    screen = terminal.console()
    lines = [Text(f"{title}: {_ANSWERS[explanation.answer]}", _ANSWER_STYLES[explanation.answer])]
    for subject, fact in _facts(explanation):
        lines += terminal.wrapped(screen, fact, lead=f"{subject}:".ljust(15))
    lines += terminal.findings(screen, explanation.findings)
    lines += terminal.advice(screen, explanation.advice)
    terminal.show(screen, lines)


def _print_markdown(title: str, explanation: Explanation) -> None:
    blocks = [
        f"## {markdown.escaped(title)}: {_ANSWERS[explanation.answer]}",
        markdown.bullets(f"{subject}: {fact}" for subject, fact in _facts(explanation)),
        *markdown.findings(explanation.findings),
        *markdown.advice(explanation.advice),
    ]
    print(markdown.document(blocks))


def _facts(explanation: Explanation) -> Iterator[tuple[str, str]]:
    """Yield the lines under the heading, each as its subject and its text."""
    yield "Container", explanation.container
    health = ", unhealthy" if explanation.healthy is False else ""
    yield "Node", f"{explanation.node} ({explanation.path}{health})"
    if explanation.gpus:
        yield "GPUs", ", ".join(explanation.gpus)
    if explanation.rdma_devices is not None:
        yield "RDMA devices", ", ".join(explanation.rdma_devices) or "none"
    settings = [f"{name}={clipped(value, _LONGEST_VALUE)}" for name, value in explanation.variables.items()]
    if settings:
        yield "Variables", " ".join(settings)
    for unseen in explanation.unseen:
        yield "Could not see", unseen
