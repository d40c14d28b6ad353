"""The one function from a container and its node's report to "will this job get GPUDirect?"."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.job import access, addresses, devices, settings
from gpurdma.job.placement import JobOnNode
from gpurdma.model.base import Model
from gpurdma.model.conclusions import Advice, Finding
from gpurdma.model.text import listed
from gpurdma.model.vocabulary import CAPABLE_PATHS, NodePath

JobAnswer = Literal["clear", "blocked", "unknown"]


@dataclass(frozen=True)
class PodRule:
    """One finding about a pod. `when` and `fix` are for the reference page; a real fix is made for its pod."""

    code: str
    when: str
    fix: str
    notices: Callable[[JobOnNode], Iterable[Notice]]


RULES = [
    PodRule(
        "PodLacksGpu",
        "The container asks for no GPU, and has none.",
        "Name the job's container with `-c`, or ask for a GPU.",
        devices.no_gpu,
    ),
    PodRule(
        "PodLacksRdmaDevice",
        "The container can open no verbs device, or one of its GPUs has none of its rails.",
        "Ask for the node's RDMA resource, or claim its NICs. A hostPath volume alone grants no device.",
        devices.missing,
    ),
    PodRule(
        "PodCannotOpenDevice",
        "The container sees a verbs device that it may not open, beside others that it may. On EFA that stops libfabric.",
        "Drop the hostPath volume of /dev/infiniband.",
        devices.shut,
    ),
    PodRule(
        "PodLacksRoceAddress",
        "A RoCE rail has no usable GID in the pod's own network, or a variable pins an empty or wrong GID index.",
        "Attach the rails' networks to the pod, or give it hostNetwork. Let the library choose the index.",
        addresses.missing,
    ),
    PodRule(
        "PodMemlockTooLow",
        "The container may lock 64 MiB or less. IPC_LOCK does nothing for a user other than root.",
        "Set LimitMEMLOCK=infinity for the container runtime, or run as root with IPC_LOCK.",
        access.memlock,
    ),
    PodRule(
        "ImageLacksVerbs",
        "The image has no libibverbs, or no provider for the rails.",
        "Rebuild it with libibverbs1 and ibverbs-providers, or for EFA with AWS's installer.",
        access.libraries,
    ),
    PodRule(
        "LibrarySettingConflicts",
        "A [library's setting](libraries.md) turns GPUDirect off, or one that it needs on this node is missing. It is a "
        "warning where it only slows the library, or where the pod is not seen to use that.",
        "Set the variable in the container's `env`. For a UCX without verbs, rebuild the image.",
        settings.conflicts,
    ),
]


class Explanation(Model):
    """Whether one container gets GPUDirect RDMA, and what stands in its way."""

    answer: JobAnswer
    node_answer: JobAnswer = Field(exclude=True)
    """What the answer would be for a container that lacks nothing."""
    container: str
    node: str
    path: NodePath
    """The node's path."""
    healthy: bool | None
    """The node's health. It can be false for a fault that concerns only the GPUs of other pods."""
    gpus: list[str] | None
    rdma_devices: list[str] | None
    libraries: dict[str, str]
    """The libraries that it was judged for, each with the reason."""
    variables: dict[str, str]
    findings: list[Finding]
    """The pod's findings, then those of the node that concern its devices. A fix's YAML follows its first line."""
    unseen: list[str]
    advice: list[Advice]


def _pod_findings(job: JobOnNode) -> Iterator[Finding]:
    """Find what is wrong with the container itself. Without a GPU, nothing else matters."""
    for rule in RULES[:1] if devices.has_no_gpu(job) else RULES:
        for notice in rule.notices(job):
            yield replace(notice, code=rule.code).to_finding()


def _node_findings(job: JobOnNode) -> Iterator[Finding]:
    """Pick the node's errors and warnings, but for those that concern only the devices of other pods."""
    own = {gpu.pci for gpu in job.gpus} | {nic.name for nic in job.rails}
    others = ({gpu.pci for gpu in job.machine.gpus} | job.machine.nics.keys()) - own
    for finding in job.status.findings:
        only_others = others & set(finding.devices) and own.isdisjoint(finding.devices)
        apart = only_others and len(job.gpus) < len(job.machine.gpus)
        # Wrong bytes may come from a part or a driver that all GPUs share, and no job would notice them.
        if finding.severity != "info" and (not apart or finding.code == "DataCorrupted"):
            yield finding


def _gpus_touched(job: JobOnNode, fault: Finding) -> set[str]:
    """Find the node's GPUs that a fault names, or whose rails it names. One that names none touches all."""
    rails = job.machine.rails
    named = {gpu for gpu in rails if gpu in fault.devices}
    served = {gpu for gpu in rails if any(pair.nic in fault.devices for pair in rails[gpu])}
    return (named | served) or set(rails)


def _fault_answer(job: JobOnNode, faults: list[Finding]) -> JobAnswer:
    """Answer by the node's faults. One blocks the job if one of its GPUs must be among those touched."""
    if not faults:
        return "clear"
    touched = {gpu for fault in faults for gpu in _gpus_touched(job, fault)}
    untouched = [gpu for gpu in job.gpus if gpu.pci not in touched]
    return "blocked" if len(untouched) < job.gpu_count else "unknown"


def _node_answer(job: JobOnNode) -> JobAnswer:
    """Answer by the node's path. Where only some GPUs pass, it hangs on which of them the job has."""
    if job.status.path in CAPABLE_PATHS:
        return "clear"
    if len(job.gpus) == len(job.machine.gpus) == job.gpu_count or job.status.path == "none":
        return "unknown" if job.status.path == "unknown" else "blocked"
    paths = [gpu.path or "unknown" for gpu in job.gpus]
    if paths and all(path in CAPABLE_PATHS for path in paths):
        return "clear"
    hopeful = sum(path in (*CAPABLE_PATHS, "unknown") for path in paths)
    return "blocked" if hopeful < job.gpu_count else "unknown"


def _unseen(job: JobOnNode) -> Iterator[str]:
    """List what could not be seen of the container, and might yet stand in its way."""
    container = job.container
    inside = container.inside
    if not inside:
        yield f"its own devices, limits, libraries and variables: {container.why_not_inside}"
        if not (container.asks_for_gpu or job.sees_gpus):
            yield "whether it has a GPU: it asks for none"
        yield from (f"the variables in {source}" for source in container.unread_sources)
    if inside and not inside.memlock:
        yield "its limit on locked memory: it has no /proc"
    if unnamed := [device.file for device in job.devices if not device.name]:
        yield f"which NIC is behind {listed(unnamed)}: its /sys does not say"
    unread = defaultdict(list)
    for name, variable in container.variables.items():
        if variable.value is None:
            unread[variable.origin].append(name)
    for origin, names in unread.items():
        yield f"the value of {listed(names)}, which may come from {origin}"


def _answer_of_node(job: JobOnNode, faults: list[Finding], lapse: str | None) -> tuple[JobAnswer, str | None]:
    """Answer by the node's report alone, and say what that leaves open."""
    if lapse:
        return "unknown", f"the node's present state: {lapse}"
    by_path = _node_answer(job)
    by_faults = _fault_answer(job, faults)
    left_open = None
    if by_path == "unknown" and job.status.path == "partial":
        left_open = "whether its GPUs are among those that pass"
    elif by_path == "unknown":
        left_open = "whether the node is capable"
    elif by_faults == "unknown":
        left_open = f"whether the node's {listed(fault.code for fault in faults)} touches its GPUs"
    if "blocked" in (by_path, by_faults):
        return "blocked", left_open
    return "unknown" if left_open else "clear", left_open


def explain_job(job: JobOnNode, node: str, lapse: str | None = None) -> Explanation:
    """Say whether a job gets GPUDirect RDMA. `lapse` says why the node's report no longer stands, if it does not."""
    pod_findings = list(_pod_findings(job))
    node_findings = list(_node_findings(job))
    faults = [finding for finding in node_findings if finding.fault]
    node_answer, left_open = _answer_of_node(job, faults, lapse)
    answer = node_answer
    unseen = list(_unseen(job))
    if left_open:
        unseen.append(left_open)
    if any(finding.severity == "error" for finding in pod_findings):
        answer = "blocked"
    elif answer == "clear" and unseen:
        answer = "unknown"

    inside = job.container.inside
    variables = sorted(job.container.variables.items())
    return Explanation(
        answer=answer,
        node_answer=node_answer,
        container=job.container.name,
        node=node,
        path="unknown" if lapse else job.status.path,
        healthy=None if lapse else job.status.healthy,
        gpus=[gpu.pci for gpu in job.gpus] if job.sees_gpus else None,
        rdma_devices=[device.name or device.file for device in job.devices] if inside else None,
        libraries=settings.libraries_in_use(job),
        variables={name: variable.value for name, variable in variables if variable.value is not None},
        findings=[*pod_findings, *node_findings],
        unseen=unseen,
        advice=[] if devices.has_no_gpu(job) else settings.open_advice(job),
    )
