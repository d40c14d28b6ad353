"""What the logs of a job's pods say of each pod, and of the job."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpurdma.diagnosis.libraries.log_facts import Failure
from gpurdma.job.answer import SYMPTOMS, JobFinding, JobTransport
from gpurdma.job.logs.findings import LogFinding, log_findings
from gpurdma.job.logs.joining import JobLog, Process, join
from gpurdma.job.logs.reading import Log
from gpurdma.job.member import JobNode, Logged, Stall
from gpurdma.job.stoppage import PEER_STOPPED
from gpurdma.model.text import natural

_DECIDED_BY_ORDER = ("PeerEnded", "LinkDropped")
"""The causes of a stall that `stoppage` decides on, as it has the pods' lives too."""
_LOOK_INSIDE = (
    "Mend any other finding first. If there is none, ask again while the pod runs and you may exec in it, as a look "
    "inside tells these causes apart."
)


@dataclass(frozen=True)
class PodLogs:
    """One pod's logs: of its containers as they are, and of those that ran before a restart."""

    present: Log = field(default_factory=Log)
    previous: Log = field(default_factory=Log)
    unseen: tuple[str, ...] = ()


def _stall(failure: Failure) -> Stall:
    """Keep of an error what can be held against the nodes. A time without a zone cannot."""
    time = failure.time if failure.time and failure.time.tzinfo else None
    gid_as_address = (failure.peer_gid or "").removeprefix("::ffff:")
    return Stall(time, failure.nic, tuple(filter(None, [failure.peer, gid_as_address])))


def _transport(job: JobLog, processes: Sequence[Process]) -> JobTransport:
    carriages = {carriage for process in processes for carriage in process.carriages}
    if len(carriages) > 1:
        return "mixed"
    if carriages:
        return carriages.pop()
    return "local" if processes and job.transport == "local" else "unknown"


def _by_pod(job: JobLog) -> dict[str | None, list[Process]]:
    processes = defaultdict(list)
    for process in job.processes:
        processes[process.pod].append(process)
    return processes


def _job_finding(found: LogFinding, nodes: Mapping[str, JobNode]) -> JobFinding:
    """Give a log's finding its pods and their nodes."""
    pods = sorted({process.pod for process in found.processes if process.pod}, key=natural)
    is_stall = found.finding.code == PEER_STOPPED
    causes = [cause for cause in found.causes if not (is_stall and cause.name in _DECIDED_BY_ORDER)]
    holding = [cause for cause in causes if cause.standing == "holds"]
    fix = holding[0].fix if holding else found.finding.fix
    if found.finding.code == "JobUsesTcp" and not holding:
        fix = _LOOK_INSIDE
    return JobFinding.model_validate(found.finding.to_json()).but(
        pods=pods,
        nodes=sorted({nodes[pod].name for pod in pods if pod in nodes}, key=natural),
        fix=fix,
        causes=causes,
    )


class JobLogs:
    """The logs of all pods of a job, by the pods' names."""

    def __init__(self, logs: Mapping[str, PodLogs]) -> None:
        self._logs = logs
        self._present = join({pod: each.present for pod, each in logs.items()})
        self._previous = join({pod: each.previous for pod, each in logs.items()})
        self._present_by_pod = _by_pod(self._present)
        self._previous_by_pod = _by_pod(self._previous)

    def of_pod(self, pod: str) -> Logged:
        present = self._present_by_pod.get(pod, [])
        previous = self._previous_by_pod.get(pod, [])
        transport = _transport(self._present, present)
        if transport == "unknown":
            transport = _transport(self._previous, previous)
        failures = [process.failure for process in (*previous, *present) if process.failure]
        nics = {nic for process in (*previous, *present) for nic in process.nics}
        clues = [clue for process in (*previous, *present) for clue in process.clues]
        stalls = tuple(_stall(failure) for failure in failures if failure.kind == "retries")
        return Logged(
            transport=transport,
            libraries=tuple(sorted(self._logs[pod].present.libraries | self._logs[pod].previous.libraries)),
            # An error names one NIC, and says nothing of the others.
            nics=frozenset(nics.union(stall.nic for stall in stalls if stall.nic) if nics else ()),
            ports_down=tuple(sorted({clue.nic for clue in clues if clue.sign == "port-down" and clue.nic})),
            stalls=stalls,
            lost_a_peer=any(failure.is_echo or failure.kind == "retries" for failure in failures),
        )

    def findings(self, nodes: Mapping[str, JobNode]) -> list[JobFinding]:
        """Find what the logs show, once for each code. `nodes` has each pod's node, by the pod's name."""
        reports = {pod: node.status for pod, node in nodes.items() if node.status and not node.lapse}
        found = {each.finding.code: each for each in log_findings(self._present, reports)}
        for each in log_findings(self._previous, reports):
            if each.finding.code not in SYMPTOMS or self._present.transport == "unknown":
                found.setdefault(each.finding.code, each)
        return [_job_finding(each, nodes) for each in found.values()]
