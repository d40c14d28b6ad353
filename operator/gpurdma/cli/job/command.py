"""Explains a pod, the pods of an object or selected pods, and gives the exit code."""

from collections.abc import Sequence
from typing import NoReturn

from gpurdma.cli.job import choosing
from gpurdma.cli.job.gathering import Question, gather
from gpurdma.cli.output import Format, fail, warn
from gpurdma.cli.render.job import print_job, print_pod
from gpurdma.cli.sources import NODE_NAME, find_report
from gpurdma.fleet import exit_codes
from gpurdma.job import life, spec
from gpurdma.job.answer import JobExplanation, PodExplanation
from gpurdma.job.member import Member
from gpurdma.job.whole import explain_one, explain_whole
from gpurdma.kube.api import Json
from gpurdma.kube.client import Client
from gpurdma.model.text import listed

Answer = PodExplanation | JobExplanation


def _namespace(client: Client, given: str | None) -> str:
    namespace = given or client.credentials.namespace
    if not NODE_NAME.fullmatch(namespace):
        fail(f"{namespace} is not a namespace's name")
    return namespace


def _require_container(pods: Sequence[Json], container: str | None, subject: str) -> None:
    names = dict.fromkeys(name for pod in pods for name in spec.containers(pod))
    if container and container not in names:
        fail(f"{subject} has no container named {container}: choose one of {', '.join(names)}")


def _warn_of_hidden_nodes(members: Sequence[Member]) -> None:
    nodes = (member.node for member in members if member.node)
    if hidden := sorted({node.name for node in nodes if node.is_hidden and not node.lapse}):
        warn(f"you may not read the Node {listed(hidden, 3)}, so a reboot since its report would not show")


def _cannot_tell(message: str) -> NoReturn:
    fail(message, exit_codes.UNKNOWN)


def _fail_if_nothing_is_known(client: Client, pod: Json, member: Member, answer: PodExplanation) -> None:
    """End the command for a pod that has finished or whose node has no report, unless a log or a history speaks."""
    of_container = {finding.code for finding in member.explanation.findings} if member.explanation else set()
    if answer.transport != "unknown" or any(finding.code not in of_container for finding in answer.findings):
        return
    node = answer.node
    if member.life.has_finished:
        phase = pod["status"]["phase"]
        _cannot_tell(
            f"pod {member.name} has finished ({phase}): `kubectl gpurdma explain {node}` explains its node"
        )
    if member.status is None and find_report(client, node) is None:
        _cannot_tell(f"the pod's node, {node}, has no report yet: `kubectl gpurdma status` says why")


def explain_pod(
    client: Client, namespace: str | None, name: str, question: Question, output: Format
) -> Answer:
    """Explain one pod, and print the answer."""
    namespace = _namespace(client, namespace)
    pod = choosing.named_pod(client, namespace, name)
    _require_container([pod], question.container, f"pod {name}")
    [member], findings = gather(client, [pod], question)
    if member.explanation is None:
        if findings:
            return _printed(namespace, name, explain_whole([member], findings), output)
        reason = life.why_unplaced(pod)
        _cannot_tell(f"pod {name} is not on a node yet" + (f": {reason}" if reason else ""))
    answer = explain_one(member, member.explanation, findings)
    _fail_if_nothing_is_known(client, pod, member, answer)
    _warn_of_hidden_nodes([member])
    print_pod(namespace, name, answer, output)
    return answer


def _printed(namespace: str, name: str, answer: JobExplanation, output: Format) -> Answer:
    print_job(namespace, name, answer, output)
    return answer


def _explain_pods(
    client: Client, name: str, pods: Sequence[Json], question: Question, output: Format
) -> Answer:
    _require_container(pods, question.container, name)
    members, findings = gather(client, pods, question)
    _warn_of_hidden_nodes(members)
    return _printed(pods[0]["metadata"]["namespace"], name, explain_whole(members, findings), output)


def explain_owner(
    client: Client, namespace: str | None, owner: str, question: Question, output: Format
) -> Answer:
    """Explain all pods of the object KIND/NAME, and print the answer."""
    kind, _, name = owner.partition("/")
    pods = choosing.pods_of(client, _namespace(client, namespace), kind, name)
    return _explain_pods(client, owner, pods, question, output)


def explain_selected(
    client: Client, namespace: str | None, selector: str, question: Question, output: Format
) -> Answer:
    """Explain the pods with these labels as one job, and print the answer."""
    pods = choosing.selected_pods(
        client, _namespace(client, namespace), selector, may_be_elsewhere=not namespace
    )
    return _explain_pods(client, selector, pods, question, output)


def exit_code(answer: Answer, *, strict: bool) -> int:
    if strict and any(finding.fault for finding in answer.findings):
        return exit_codes.FAILED
    return exit_codes.OF_POD[answer.answer]
