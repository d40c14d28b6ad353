"""The one function from all that is known of a job's pods to one answer for the job."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from gpurdma.check.members import FabricKey, fabric_key
from gpurdma.job import peers, stoppage, transport
from gpurdma.job.answer import SYMPTOMS, JobExplanation, JobFinding, NodeEntry, PodExplanation, PodGroup
from gpurdma.job.explanation import RULES as POD_RULES
from gpurdma.job.explanation import Explanation, JobAnswer
from gpurdma.job.incidents import entries_of
from gpurdma.job.member import Member
from gpurdma.model.conclusions import Advice, Finding
from gpurdma.model.text import counted, listed, natural

SPANS_NETWORKS: Final = "JobSpansNetworks"
SLICE_DENIES_RDMA: Final = "ResourceSliceDeniesRdma"

_POD_CODES: Final = frozenset(rule.code for rule in POD_RULES)
_ECHOES: Final = (stoppage.PEER_STOPPED, "JobTransferFailed")
_MOST_NAMES: Final = 4


class JobRule(NamedTuple):
    """One finding that takes the cluster's view of a job, for the reference page."""

    code: str
    when: str
    fix: str


RULES: Final = [
    JobRule(
        SPANS_NETWORKS,
        "The job's pods are on unlike networks, or on EFA in unlike zones. For replicas that are seen to use no RDMA, "
        "it is information.",
        "Keep its pods together with a node selector on `gpurdma.io/network`, and for EFA on the zone.",
    ),
    JobRule(
        stoppage.INTERRUPTED,
        "A pod failed just after a link, a device or a node of the job did, and no log says why.",
        "Mend the node that it names, and start the job again.",
    ),
    JobRule(
        stoppage.OUT_OF_MEMORY,
        "A container was killed for lack of memory, which its peers see as an error of the network.",
        "Raise its memory limit.",
    ),
    JobRule(
        SLICE_DENIES_RDMA,
        "A pod with a claim cannot be placed, and a ResourceSlice denies RDMA for NICs that have passed the probe.",
        "Update the DRA driver, or select the NICs by another attribute.",
    ),
]


def _nodes_of(members: Iterable[Member]) -> list[str]:
    return sorted({member.node.name for member in members if member.node}, key=natural)


def _present(members: Sequence[Member]) -> list[Member]:
    """Leave out the pods that had ended before the newest one started, as those of an earlier attempt have."""
    newest = max(member.life.started for member in members)
    return [member for member in members if member.life.ended is None or member.life.ended >= newest]


def _spans_networks(members: Sequence[Member]) -> Iterator[JobFinding]:
    """Note pods whose nodes cannot reach each other by RDMA. The largest group is taken to be the right one."""
    groups: dict[FabricKey, list[Member]] = defaultdict(list)
    for member in members:
        if member.has_gpu and member.node and member.status and member.status.network:
            groups[fabric_key(member.status.network, member.node.zone)].append(member)
    if any(key.zone for key in groups):
        groups.pop(fabric_key("efa", None), None)
    if len(groups) < 2:
        return
    largest_first = sorted(groups.items(), key=lambda item: -len(item[1]))
    places = "; ".join(f"{key}: {listed(_nodes_of(group), _MOST_NAMES)}" for key, group in largest_first)
    strays = [member for _, group in largest_first[1:] for member in group]
    right = largest_first[0][0]
    selector = f"gpurdma.io/network: {right.network}"
    if right.zone:
        selector += f" and topology.kubernetes.io/zone: {right.zone}"
    uses_no_rdma = all(
        member.user and member.user.transport == "none" for member in members if member.has_gpu
    )
    is_harmless = uses_no_rdma and not peers.talk_between_nodes(members)
    yield JobFinding(
        code=SPANS_NETWORKS,
        severity="info" if is_harmless else "error",
        message=f"The job's nodes cannot all reach each other by RDMA. {places}.",
        fix=f"Keep its pods on one network, as with the node selector {selector}.",
        pods=[member.name for member in strays],
        nodes=_nodes_of(strays),
    )


def _merged(finding: Finding, members: Sequence[Member]) -> JobFinding:
    """Let one pod's finding speak for all that have its like. A node's finding is told which nodes it is about."""
    merged = JobFinding.model_validate(finding.to_json()).but(pods=[member.name for member in members])
    if finding.code in _POD_CODES:
        return merged
    nodes = _nodes_of(members)
    return merged.but(nodes=nodes, message=f"On {listed(nodes, _MOST_NAMES)}: {finding.message}")


def _findings_of_pods(members: Sequence[Member]) -> list[JobFinding]:
    """Gather what each pod's own explanation found, with the nodes' faults first."""
    like: dict[Hashable, tuple[Finding, list[Member]]] = {}
    for member in members:
        for finding in member.explanation.findings if member.explanation else ():
            # Pods with one GPU each lack another rail, for one and the same reason.
            differs_by_device = finding.code in _POD_CODES and finding.devices
            key = (finding.code, finding.severity, finding.fix, "" if differs_by_device else finding.message)
            like.setdefault(key, (finding, []))[1].append(member)
    return sorted((_merged(*each) for each in like.values()), key=lambda finding: not finding.fault)


def _in_order(findings: Iterable[JobFinding]) -> list[JobFinding]:
    """Put causes before the transport that follows from them, and what blocks nothing last."""

    def rank(finding: JobFinding) -> int:
        if finding.code in SYMPTOMS:
            return 1
        if finding.severity == "error" or finding.fault:
            return 0
        return 2 if finding.severity == "warning" else 3

    return sorted(findings, key=rank)


def _state(member: Member) -> str:
    if member.node is None:
        return "not placed"
    ending = member.life.endings[-1] if member.life.endings else None
    if ending:
        return ending.how if ending.is_over else f"restarted after it {ending.how}"
    if member.life.has_finished:
        return "finished"
    return "running" if member.life.is_running else "not started"


def _groups(members: Sequence[Member], findings: Sequence[JobFinding]) -> list[PodGroup]:
    """Group the pods of which the same is known, the largest group first."""
    codes: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in findings:
        for pod in finding.pods if finding.severity != "info" else ():
            codes[pod][finding.code] = None
    has_peers = peers.talk_between_nodes(members)
    like = defaultdict(list)
    for member in members:
        way = transport.of_member(member, has_peers=has_peers).transport
        like[_state(member), member.has_gpu, way, tuple(codes[member.name])].append(member)
    groups = [
        PodGroup(
            pods=[member.name for member in group],
            nodes=_nodes_of(group),
            state=state,
            has_gpu=has_gpu,
            transport=way,
            findings=list(found),
        )
        for (state, has_gpu, way, found), group in like.items()
    ]
    return sorted(groups, key=lambda group: -len(group.pods))


def _history(members: Sequence[Member]) -> list[NodeEntry]:
    """Merge what the nodes saw during the pods' lives. Checks, which mostly pass, are left out."""
    entries = {
        (entry.time, member.node.name, entry.kind, entry.device or "", entry.message): entry
        for member in members
        for entry in entries_of(member)
        if member.node and member.has_gpu and entry.kind != "Check"
    }
    return [NodeEntry.model_validate({**entries[key].to_json(), "node": key[1]}) for key in sorted(entries)]


def _unseen(members: Sequence[Member]) -> list[str]:
    """Say once what could not be seen, with the pods that it concerns."""
    pods = defaultdict(list)
    for member in members:
        for unseen in (*(member.explanation.unseen if member.explanation else ()), *member.unseen):
            pods[unseen].append(member.name)
    if len(members) == 1:
        return list(pods)

    def who(names: list[str]) -> str:
        return names[0] if len(names) == 1 else counted(len(names), "pod")

    return [f"({who(names)}) {unseen}" for unseen, names in pods.items()]


def _is_clear(member: Member, way: str, *, is_vouched_for: bool) -> bool:
    """Say whether nothing is left open of a pod. A transport that is shown makes a look inside needless."""
    if member.explanation is None:
        return False
    if member.explanation.answer == "clear":
        return True
    is_shown = is_vouched_for or way in ("gpudirect", "local")
    return is_shown and (member.life.has_finished or member.explanation.node_answer == "clear")


def _answer(members: Sequence[Member], own_findings: Sequence[JobFinding], way: str) -> JobAnswer:
    is_blocked = any(member.explanation and member.explanation.answer == "blocked" for member in members)
    if is_blocked or any(finding.severity != "info" for finding in own_findings):
        return "blocked"
    has_peers = peers.talk_between_nodes(members)
    # A launcher's log has the lines of every rank.
    is_vouched_for = way == "local" or any(
        not member.has_gpu and member.logged.transport == "gpudirect" for member in members
    )
    is_clear = all(
        _is_clear(
            each, transport.of_member(each, has_peers=has_peers).transport, is_vouched_for=is_vouched_for
        )
        for each in _present(members)
        if each.has_gpu
    )
    return "clear" if is_clear else "unknown"


def _own_findings(members: Sequence[Member], others: Sequence[JobFinding]) -> list[JobFinding]:
    """Find what no single container's explanation shows. `others` come from the logs and from ResourceSlices."""
    stalls = next((finding for finding in others if finding.code == stoppage.PEER_STOPPED), None)
    stopped = stoppage.findings(members, stalls)
    # An error of one rank's own makes the others stall, unless a node has cut them all off.
    roots = [finding for finding in others if finding.code not in (*_ECHOES, *SYMPTOMS)]
    findings = [
        *(finding for finding in stopped if finding.nodes),
        *_spans_networks(_present(members)),
        *roots,
        *(finding for finding in stopped if not finding.nodes),
        *(finding for finding in others if finding not in roots and finding is not stalls),
        *transport.kernel_findings(members),
    ]
    return [finding.with_causes_told() for finding in findings]


def explain_whole(members: Sequence[Member], others: Sequence[JobFinding] = ()) -> JobExplanation:
    """Join all that is known of a job's pods, of which there is at least one, into one answer."""
    own = _own_findings(members, others)
    findings = _in_order([*own, *_findings_of_pods(members)])
    way, evidence = transport.of_job(_present(members), is_whole=True)
    explanations = [member.explanation for member in members if member.explanation]
    advice: dict[tuple[str, str], Advice] = {}
    libraries: dict[str, str] = {}
    for each in explanations:
        libraries = each.libraries | libraries
        for one in each.advice:
            advice.setdefault((one.library, one.message), one)
    return JobExplanation(
        answer=_answer(members, own, way),
        transport=way,
        transport_evidence=evidence,
        findings=findings,
        libraries=libraries,
        groups=_groups(members, findings),
        history=_history(members),
        unseen=_unseen(members),
        advice=list(advice.values()),
    )


def explain_one(
    member: Member, explanation: Explanation, others: Sequence[JobFinding] = ()
) -> PodExplanation:
    """Add to one pod's explanation what its log and its node's past show. Its peers are not known."""
    own = _own_findings([member], others)
    way, evidence = transport.of_job([member], is_whole=False)
    causes = [finding for finding in own if finding.severity == "error" and finding.code not in SYMPTOMS]
    rest = [finding for finding in own if finding not in causes]
    findings = [*causes, *explanation.findings, *rest]
    added = {
        "answer": _answer([member], own, way),
        "findings": [finding.to_json() for finding in findings],
        "unseen": _unseen([member]),
        "transport": way,
        "transport_evidence": evidence,
        "history": _history([member]),
    }
    return PodExplanation.model_validate(dict(explanation) | added)
