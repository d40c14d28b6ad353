"""The findings that a job's log can give."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gpurdma.diagnosis.findings.rule import Rule
from gpurdma.diagnosis.libraries.log_facts import Carriage, Clue, Failure, FailureKind, Sign
from gpurdma.job.logs import known_causes
from gpurdma.job.logs.causes import Case, Cause, WeighedCause, weigh
from gpurdma.job.logs.joining import JobLog, Process
from gpurdma.job.logs.naming import named, titles
from gpurdma.model.base import format_time
from gpurdma.model.conclusions import Finding
from gpurdma.model.resource import Status
from gpurdma.model.text import natural

RULES = [
    Rule(
        "PodLacksRoceAddress",
        "A queue pair could not connect, because its RoCE port has no GID at the index in use.",
        "Attach the rail's network to the pod, or use hostNetwork, and do not pin a GID index.",
    ),
    Rule(
        "JobRegistrationFailed",
        "A library could not register memory with a NIC.",
        "The errno and the node's report choose among peer memory, dma-buf, memlock, BAR1 and kexec handover.",
    ),
    Rule(
        "JobConnectionFailed",
        "A library could not create or connect a queue pair.",
        "Check the GID index, and the routes between the rails.",
    ),
    Rule(
        "GpuMemoryAccessFailed",
        "A transfer got a protection error: status 4, or 11 at its peer.",
        "Turn ACS off, or boot with iommu=pt, as the node's report says.",
    ),
    Rule(
        "PeerStoppedAnswering",
        "A transfer ran out of retries: status 12, UCX's endpoint timeout, or EFA's unresponsive receiver.",
        "Find the pod that ended or the link that dropped first, with `explain KIND/NAME`. Otherwise check the links.",
    ),
    Rule(
        "JobTransferFailed",
        "A transfer failed in another way, or the log has only status 5, the echo of an earlier error.",
        "For a length or access error, compare the MTUs of the two ends. For an echo, read the other ranks' logs.",
    ),
    Rule(
        "JobUsesTcp",
        "Bytes go between nodes without RDMA.",
        "Give the pod its RDMA devices, and unset the variables that hide them.",
    ),
    Rule(
        "JobStagesThroughHost",
        "Bytes go between nodes by RDMA, and through host memory.",
        "Mend the node, or give the job the node's settings and each GPU's own NIC.",
    ),
]
"""In the order of the findings: what makes other ranks fail comes before what they then report."""

_CODES: dict[FailureKind, str] = {
    "address": "PodLacksRoceAddress",
    "register": "JobRegistrationFailed",
    "connect": "JobConnectionFailed",
    "protection": "GpuMemoryAccessFailed",
    "retries": "PeerStoppedAnswering",
    "refused": "JobTransferFailed",
    "transfer": "JobTransferFailed",
    "flushed": "JobTransferFailed",
}

_WHAT_FAILED = {
    "PodLacksRoceAddress": "has no RoCE address to connect from",
    "JobRegistrationFailed": "could not register memory",
    "JobConnectionFailed": "could not connect",
    "GpuMemoryAccessFailed": "could not reach registered memory",
    "PeerStoppedAnswering": "got no answer from a peer",
    "JobTransferFailed": "had a transfer fail",
}

_SIGNS: dict[Sign, str] = {
    "no-device": "found no device",
    "shut-device": "could not open a device",
    "no-gid": "found a NIC with no GID",
    "rdma-disabled": "had RDMA turned off",
    "no-gpu-registration": "found that its NIC cannot take GPU memory",
    "too-far": "found a NIC too far away",
    "sends-staged": "had NCCL_NET_GDR_READ=0",
    "no-network": "found no network that it may use",
    "no-gpu-support": "found no GPU support in UCX",
    "no-ibgda": "could not start IBGDA, which needs PeerMappingOverride=1 or GDRCopy",
    "memlock": "ran into its limit",
    "port-down": "saw a port go down",
    "never-answered": "never had an answer from its peer",
}


@dataclass(frozen=True)
class LogFinding:
    """A finding, with the processes that it is about, the first to fail first, and its possible causes."""

    finding: Finding
    processes: Sequence[Process]
    causes: Sequence[WeighedCause]


def code_of(failure: Failure) -> str | None:
    """Give an error's code. A closed socket has none, since a job that ends well also closes its sockets."""
    return _CODES.get(failure.kind)


def log_findings(job: JobLog, nodes: Mapping[str, Status]) -> list[LogFinding]:
    """Find what the logs show. `nodes` are judged reports, by the name of the node or of the pod on it."""
    findings = [*_of_failures(job, nodes), *_of_transport(job, nodes)]
    order = [rule.code for rule in RULES]
    return sorted(findings, key=lambda each: order.index(each.finding.code))


def _of_failures(job: JobLog, nodes: Mapping[str, Status]) -> Iterator[LogFinding]:
    """Yield one finding for each code. An echo counts only where no process has a real error."""
    failed = [(process, process.failure) for process in job.processes if process.failure]
    real = [(process, failure) for process, failure in failed if not failure.is_echo]
    by_code = defaultdict(list)
    for process, failure in _earliest_first(real or failed):
        if code := code_of(failure):
            by_code[code].append((process, failure))
    for code, group in by_code.items():
        first, failure = group[0]
        processes = [process for process, _ in group]
        message = f"{titles([first.library])} {_WHAT_FAILED[code]}: {_told(first, failure)}."
        if failure.is_echo:
            message += " That is the echo of an earlier error, which is not in this log."
        if processes[1:]:
            message += f" Likewise {named(processes[1:])}."
        nics = {failure.nic for _, failure in group if failure.nic}
        case = _case(job, processes, failure, nics)
        yield _finding(code, message, processes, case, known_causes.of_failure(failure, case), nodes)


def _earliest_first(failed: list[tuple[Process, Failure]]) -> list[tuple[Process, Failure]]:
    """Sort by time where each error has one, and else keep the order of the log."""
    if not all(failure.time for _, failure in failed):
        return sorted(failed, key=lambda each: each[1].sequence)
    return sorted(failed, key=lambda each: (_in_utc(each[1].time or datetime.max), each[1].sequence))


def _in_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _told(process: Process, failure: Failure) -> str:
    text = f"{named([process])} got {failure.message}"
    if failure.nic:
        text += f" on {failure.nic}"
    if failure.time:
        text += f" at {written_time(failure.time)}"
    details = {
        "peer": failure.peer,
        "peer's NIC": failure.peer_nic,
        "peer's GID": failure.peer_gid,
        "own GID": failure.gid,
        "GID index": failure.gid_index,
    }
    known = [f"{name} {value}" for name, value in details.items() if value is not None]
    return f"{text}; {', '.join(known)}" if known else text


def written_time(moment: datetime) -> str:
    """Write a time to the second, with a zone only if the log gave one."""
    return format_time(moment) if moment.tzinfo else moment.isoformat(timespec="seconds")


def _of_transport(job: JobLog, nodes: Mapping[str, Status]) -> Iterator[LogFinding]:
    ways: list[tuple[Carriage, str, str]] = [
        ("tcp", "JobUsesTcp", "over TCP, without RDMA"),
        ("host", "JobStagesThroughHost", "by RDMA through host memory, without GPUDirect"),
    ]
    for carriage, code, how in ways:
        if processes := [process for process in job.processes if carriage in process.carriages]:
            libraries = titles(process.library for process in processes)
            message = f"Between nodes, the bytes of {libraries} go {how}: {named(processes)}."
            nics = {nic for process in processes for nic in process.nics if carriage == "host"}
            case = _case(job, processes, None, nics)
            causes = known_causes.of_tcp(case) if carriage == "tcp" else known_causes.of_staging(case)
            yield _finding(code, message, processes, case, causes, nodes)


def _case(job: JobLog, processes: Sequence[Process], failure: Failure | None, nics: set[str]) -> Case:
    places = {name for process in processes for name in (process.pod, process.host) if name}
    return Case(failure, nics, _signs(job, processes, nics), places)


def told_clue(process: Process, clue: Clue) -> str:
    """Put a clue in words, with who wrote it."""
    nic = f" ({clue.nic})" if clue.nic else ""
    return f"{named([process])} {_SIGNS[clue.sign]}{nic}"


def _signs(job: JobLog, processes: Sequence[Process], nics: set[str]) -> dict[Sign, str]:
    """Gather the clues from the same places, and from libraries that do not say where they run.

    One about another of their NICs does not count. A port that drops counts on any host, as it may be the peer's.
    """
    places = {process.place for process in processes}
    signs: dict[Sign, str] = {}
    for process in job.processes:
        is_near = process.place in places or process.place is None or None in places
        for clue in process.clues:
            is_of_other_nic = nics and clue.nic and clue.nic not in nics
            counts = not is_of_other_nic if is_near else clue.sign == "port-down"
            if counts and clue.sign not in signs:
                signs[clue.sign] = told_clue(process, clue)
    return signs


def _finding(
    code: str,
    message: str,
    processes: Sequence[Process],
    case: Case,
    causes: Sequence[Cause],
    nodes: Mapping[str, Status],
) -> LogFinding:
    """Weigh the causes, and take the fix from the first that holds or that is left alone."""
    weighed = [weigh(code, cause, case, nodes) for cause in causes]
    library = processes[0].library
    weighed = [cause.but(fix=cause.fix.replace("--env LIBRARY", f"--env {library}")) for cause in weighed]
    holding = [cause for cause in weighed if cause.standing == "holds"]
    possible = [cause for cause in weighed if cause.standing == "possible"]
    ruled_out = [cause for cause in weighed if cause.standing == "ruled-out"]
    fix = next(rule.fix for rule in RULES if rule.code == code)
    if holding:
        fix = holding[0].fix
    elif possible:
        fix = possible[0].fix if len(possible) == 1 else f"Start with the likeliest cause. {possible[0].fix}"
    devices = sorted(case.nics, key=natural)
    finding = Finding(code=code, severity="error", message=message, fix=fix, devices=devices)
    return LogFinding(finding, processes, [*holding, *possible, *ruled_out])
