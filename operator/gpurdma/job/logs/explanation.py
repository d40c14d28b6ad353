"""The one function from a job's logs, and any reports of its nodes, to what they show."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import nsmallest
from typing import Literal

from gpurdma.job.logs.causes import WeighedCause
from gpurdma.job.logs.findings import code_of, log_findings, told_clue, written_time
from gpurdma.job.logs.joining import JobLog, Process, Transport
from gpurdma.job.logs.naming import named, titles
from gpurdma.job.logs.search import FORMATS
from gpurdma.model.base import Model
from gpurdma.model.conclusions import Finding
from gpurdma.model.resource import Status
from gpurdma.model.text import natural

MOST_PROCESSES = 1024

_WORTH_A_REMARK = ("port-down", "no-ibgda", "shut-device", "no-gpu-support", "no-gid")
_SAY_NOTHING_OF_MEMORY = ("mooncake", "libfabric")


class FirstError(Model):
    """A process's first error."""

    code: str | None
    message: str
    time: str | None
    errno: str | None
    nic: str | None
    peer: str | None
    peer_nic: str | None
    gid: str | None
    gid_index: int | None
    peer_gid: str | None


class ProcessSummary(Model):
    """One process's use of one library."""

    library: str
    pod: str | None
    host: str | None
    pid: int | None
    rank: int | None
    gpu: int | None
    transport: Transport
    nics: list[str]
    error: FirstError | None


class Group(Model):
    """The processes that use one library in the same way."""

    library: str
    transport: Transport
    count: int
    members: str
    nics: list[str]


class LogExplanation(Model):
    """What a log shows."""

    answer: Literal["clear", "blocked", "unknown"]
    transport: Transport
    libraries: list[str]
    groups: list[Group]
    findings: list[Finding]
    causes: list[WeighedCause]
    remarks: list[str]
    """What is odd in the log, and proves nothing by itself."""
    unseen: list[str]
    processes: list[ProcessSummary]
    """At most MOST_PROCESSES, those with an error or without GPUDirect first."""


def explain_log(job: JobLog, nodes: Mapping[str, Status]) -> LogExplanation:
    """Say what the logs show, and which of the possible causes hold on these nodes."""
    findings = log_findings(job, nodes)
    cut_off = [process for process in job.processes if process.failure and process.failure.kind == "closed"]
    answer: Literal["clear", "blocked", "unknown"] = "clear"
    unseen = list(unseen_in(job))
    if findings:
        answer = "blocked"
    elif cut_off or job.transport == "unknown":
        answer = "unknown"
    if cut_off and not any(each.processes[0].failure for each in findings):
        peers = {process.failure.peer for process in cut_off if process.failure and process.failure.peer}
        peer = f"the peer {min(peers)}" if peers else "a peer"
        unseen.append(
            f"why {peer} closed its connection to {named(cut_off)}: that peer's own log would show it"
        )
    return LogExplanation(
        answer=answer,
        transport=job.transport,
        libraries=list(job.libraries),
        groups=list(_groups(job)),
        findings=[each.finding for each in findings],
        causes=[cause for each in findings for cause in each.causes],
        remarks=[] if findings else _remarks(job),
        unseen=unseen,
        processes=[_summary(process) for process in nsmallest(MOST_PROCESSES, job.processes, key=_odd_first)],
    )


def unseen_in(job: JobLog) -> Iterator[str]:
    """Say what the logs leave open, and what would show it. Each text follows "Could not see"."""
    with_rdma = {each.library for each in job.processes if each.has_rdma}
    quiet = [library for library in _SAY_NOTHING_OF_MEMORY if library in with_rdma]
    on_tcp = [each.library for each in job.processes if each.has_tcp_alone and not each.is_local]
    if job.is_empty:
        yield f"anything: the log is empty. {_switches(job)}, and keep standard error too"
    elif not job.libraries:
        yield f"any line that says how the job sends. {_switches(job)}"
    elif job.transport == "unknown" and on_tcp:
        yield (
            f"whether the job has several nodes. {titles(on_tcp)} has chosen TCP, which is harmless only on one. "
            "Add the log of another of its pods"
        )
    elif job.transport == "unknown" and any(each.has_tables for each in job.processes):
        yield (
            "how GPU memory goes to another node, as UCX's tables show no such transfer. "
            "Take the log again after the job has made one"
        )
    elif job.transport == "unknown" and (not quiet or with_rdma.difference(quiet)):
        yield f"the transport. {_switches(job)}"
    elif job.transport == "unknown":
        yield (
            f"whose memory {titles(quiet)} sends by RDMA, which its log never says. "
            "While the job runs, `kubectl gpurdma explain job/NAME` asks the node's kernel"
        )
    if job.transport == "gpudirect":
        silent = [each.library for each in job.processes if each.has_rdma and each.transport == "unknown"]
        shown = {each.library for each in job.processes if each.carriages}
        if others := [library for library in silent if library not in shown]:
            yield f"whether {titles(others)} has GPUDirect too: the log shows only RDMA"
    if job.deduplicated:
        yield "every rank: Ray has left out lines that differ only in words with digits. Set RAY_DEDUP_LOGS=0"
    if job.sampled:
        yield "every rank: the log is so large that each kind of line was read for the first thousands only"


def _switches(job: JobLog) -> str:
    """Name the variables that make the job's libraries speak, or those of all where none shows."""
    by_switch = defaultdict(list)
    have_spoken = {process.library for process in job.processes if process.is_local}
    silent = [name for name in job.mentioned if name not in have_spoken]
    for name in silent or [name for name, log in FORMATS.items() if log.mentions]:
        by_switch[FORMATS[name].switch].append(name)
    text = "Run it with " + "; ".join(f"{switch} for {titles(names)}" for switch, names in by_switch.items())
    if {"nccl", "rccl"} & set(silent):
        text += ". Leave NCCL_DEBUG_FILE and NCCL_DEBUG_SUBSYS unset, and take the log from its start"
    return text


def _remarks(job: JobLog) -> list[str]:
    first: dict[str, str] = {}
    for process in job.processes:
        for clue in process.clues:
            if clue.sign in _WORTH_A_REMARK and clue.sign not in first:
                first[clue.sign] = told_clue(process, clue)
    return list(first.values())


def _groups(job: JobLog) -> Iterator[Group]:
    alike = defaultdict(list)
    for process in job.processes:
        if process.transport != "unknown" or process.has_rdma:
            alike[process.library, process.transport].append(process)
    for (library, transport), processes in sorted(alike.items()):
        nics = sorted({nic for process in processes for nic in process.nics}, key=natural)
        yield Group(
            library=library, transport=transport, count=len(processes), members=named(processes), nics=nics
        )


def _odd_first(process: Process) -> tuple[bool, bool, int, str, int]:
    has_error = process.failure is not None and not process.failure.is_echo
    is_slow = process.transport in ("tcp", "host", "mixed")
    return not has_error, not is_slow, process.rank or 0, process.place or "", process.pid or 0


def _summary(process: Process) -> ProcessSummary:
    error = None
    if failure := process.failure:
        error = FirstError(
            code=code_of(failure),
            message=failure.message,
            time=written_time(failure.time) if failure.time else None,
            errno=failure.errno,
            nic=failure.nic,
            peer=failure.peer,
            peer_nic=failure.peer_nic,
            gid=failure.gid,
            gid_index=failure.gid_index,
            peer_gid=failure.peer_gid,
        )
    return ProcessSummary(
        library=process.library,
        pod=process.pod,
        host=process.host,
        pid=process.pid,
        rank=process.rank,
        gpu=process.gpu,
        transport=process.transport,
        nics=list(process.nics),
        error=error,
    )
