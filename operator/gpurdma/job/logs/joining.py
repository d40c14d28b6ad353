"""Makes one job of its logs: its processes, and the way in which their bytes go between nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpurdma.diagnosis.libraries.log_facts import Carriage, Clue, Connection, Failure
from gpurdma.job.logs.reading import Log
from gpurdma.job.logs.records import Writer
from gpurdma.job.logs.search import FORMATS
from gpurdma.job.logs.testimony import Testimony
from gpurdma.model.text import natural

Transport = Literal["gpudirect", "host", "tcp", "mixed", "local", "unknown"]

_BESIDE_COLLECTIVES = ("ucx", "libfabric")
"""Beside NCCL these may carry nothing but MPI's start-up, or NCCL's own bytes, unless NIXL is there too."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    """One process's use of one library, on one GPU: a rank, where the library has ranks."""

    library: str
    pod: str | None = None
    host: str | None = None
    pid: int | None = None
    rank: int | None = None
    gpu: int | None = None
    """The GPU's number among those that the process sees."""
    carriages: tuple[Carriage, ...] = ()
    """Each way in which it sends between nodes."""
    is_local: bool = False
    has_rdma: bool = False
    has_tables: bool = False
    """It has printed UCX's tables of protocols, so its log is as full as it can be."""
    has_tcp_alone: bool = False
    nics: tuple[str, ...] = ()
    clues: tuple[Clue, ...] = ()
    failure: Failure | None = None
    """Its first error."""

    @property
    def transport(self) -> Transport:
        return _one_transport(self.carriages) or ("local" if self.is_local else "unknown")

    @property
    def place(self) -> str | None:
        return self.pod or self.host


@dataclass(frozen=True, kw_only=True)
class JobLog:
    """What the logs of one job show."""

    processes: Sequence[Process]
    transport: Transport
    libraries: Sequence[str]
    """Those of which a line is known."""
    mentioned: Sequence[str]
    """Those that the logs name in any way."""
    is_empty: bool
    sampled: bool
    deduplicated: bool


@dataclass(frozen=True)
class _Surroundings:
    """What the whole job shows, and one process's lines do not."""

    spans_nodes: bool
    ranks_on_host: Mapping[tuple[str | None, str | None], set[int]]
    sends_differ: bool
    """Some GPU receives with GPUDirect and sends without, as NCCL does by design before Ampere."""


def join(logs: Mapping[str | None, Log]) -> JobLog:
    """Join logs, each under the name of its pod, or under None."""
    libraries = {library for log in logs.values() for library in log.libraries}
    mentioned = libraries.union(*(log.mentioned for log in logs.values()))
    testimonies = [
        (writer._replace(pod=pod) if pod else writer, library, testimony)
        for pod, log in logs.items()
        for (writer, library), testimony in log.testimonies.items()
    ]
    surroundings = _surroundings(testimonies)
    if "rccl" in libraries:
        libraries.discard("nccl")
        mentioned.discard("nccl")
    processes: list[Process] = []
    for writer, library, testimony in testimonies:
        name = "rccl" if library == "nccl" and "rccl" in libraries else library
        is_minor = (
            library in _BESIDE_COLLECTIVES and "nixl" not in mentioned and bool(libraries & {"nccl", "rccl"})
        )
        processes += _processes(writer, name, testimony, surroundings, is_minor=is_minor)
    processes = _without_repeated_errors(processes)
    return JobLog(
        processes=processes,
        transport=_transport_of_job(processes, mentioned),
        libraries=[name for name in FORMATS if name in libraries],
        mentioned=[name for name in FORMATS if name in mentioned],
        is_empty=all(log.is_empty for log in logs.values()),
        sampled=any(log.sampled for log in logs.values()),
        deduplicated=any(log.deduplicated for log in logs.values()),
    )


def _surroundings(testimonies: Sequence[tuple[Writer, str, Testimony]]) -> _Surroundings:
    ranks_on_host: dict[tuple[str | None, str | None], set[int]] = defaultdict(set)
    hosts = set()
    most_nodes = 0
    sends_differ = False
    for writer, _, testimony in testimonies:
        ranks_on_host[writer.pod, writer.host] |= {rank.rank for rank in testimony.ranks.values()}
        hosts.add(writer.host)
        most_nodes = max(most_nodes, testimony.nodes)
        ways = {(connection.carriage, connection.only_sends) for _, connection in testimony.connections}
        sends_differ = sends_differ or {("gpudirect", False), ("host", True)} <= ways
    spans_nodes = most_nodes > 1 or len(hosts - {None}) > 1
    return _Surroundings(spans_nodes, ranks_on_host, sends_differ)


def _processes(
    writer: Writer, library: str, testimony: Testimony, surroundings: _Surroundings, *, is_minor: bool
) -> Iterator[Process]:
    """Yield a process once for each of its GPUs. An error of a thread that has no GPU goes to the first."""
    gpus = list(testimony.ranks) or [testimony.failed_gpu]
    failed_gpu = testimony.failed_gpu if testimony.failed_gpu in gpus else gpus[0]
    is_local = _is_local(writer, testimony, surroundings)
    for gpu in gpus:
        connections = [each for on, each in testimony.connections if on == gpu or len(gpus) == 1]
        carriages = _carriages(connections, testimony, surroundings)
        if not connections and not is_minor:
            carriages = _chosen(testimony, surroundings)
        nics = {
            nic for each in connections if each.carriage != "tcp" for nic in testimony.nics_of(each.device)
        }
        nics = nics or {nic for choice in testimony.choices for nic in choice.nics}
        rank = testimony.ranks.get(gpu)
        yield Process(
            library=library,
            pod=writer.pod,
            host=writer.host,
            pid=writer.pid,
            rank=rank.rank if rank else writer.launcher_rank,
            gpu=gpu,
            carriages=() if is_local else tuple(sorted(carriages)),
            is_local=is_local,
            has_rdma=any(choice.network != "tcp" for choice in testimony.choices),
            has_tables=testimony.has_tables,
            has_tcp_alone={choice.network for choice in testimony.choices} == {"tcp"},
            nics=tuple(sorted(nics, key=natural)),
            clues=testimony.clues,
            failure=_with_nic(testimony.failure, nics) if gpu == failed_gpu else None,
        )


def _is_local(writer: Writer, testimony: Testimony, surroundings: _Surroundings) -> bool:
    """Say whether all of a process's peers are on its node. NCCL counts the nodes only from 2.20 on."""
    if testimony.connections and not testimony.nodes:
        return False
    size = max((rank.ranks for rank in testimony.ranks.values()), default=0)
    if testimony.nodes:
        return testimony.nodes == 1 and not (testimony.connections and surroundings.spans_nodes)
    return 0 < size <= len(surroundings.ranks_on_host[writer.pod, writer.host])


def _carriages(
    connections: list[Connection], testimony: Testimony, surroundings: _Surroundings
) -> set[Carriage]:
    """Say how a GPU's connections carry its bytes. A NIC that reaches its memory at all does so for what matters."""
    direct = {each.device for each in connections if each.carriage == "gpudirect"}
    receives = any(not each.only_sends for each in connections)
    is_told_to_stage = any(clue.sign == "sends-staged" for clue in testimony.clues)
    if is_told_to_stage and direct:
        return {"host"}
    carriages: set[Carriage] = set()
    for each in connections:
        by_design = each.only_sends and (receives or surroundings.sends_differ)
        if each.carriage != "host" or not (each.device in direct or by_design):
            carriages.add(each.carriage)
    # A plugin on libfabric's TCP provider has a name of its own, and its channels look like RDMA's.
    if "host" in carriages and {choice.network for choice in testimony.choices} == {"tcp"}:
        return carriages - {"host"} | {"tcp"}
    return carriages


def _chosen(testimony: Testimony, surroundings: _Surroundings) -> set[Carriage]:
    """Say what follows from the network that a library has made ready, where no connection is seen."""
    spans_nodes = testimony.nodes > 1 or surroundings.spans_nodes
    networks = {choice.network for choice in testimony.choices if choice.between_nodes or spans_nodes}
    if "gpudirect" in networks:
        return {"gpudirect"}
    return {"tcp"} if networks == {"tcp"} else set()


def _with_nic(failure: Failure | None, nics: Collection[str]) -> Failure | None:
    """Name the NIC of a failed transfer where its line does not, and the process has only one."""
    if (
        failure
        and not failure.nic
        and len(nics) == 1
        and failure.kind in ("retries", "protection", "refused")
    ):
        return replace(failure, nic=next(iter(nics)))
    return failure


def _without_repeated_errors(processes: list[Process]) -> list[Process]:
    """Drop the errors that PyTorch has repeated without the name of their process, where that has said them itself."""
    said = {(each.pod, each.failure.kind) for each in processes if each.failure and each.gpu is not None}
    pods = {pod for pod, _ in said}

    def is_repeat(process: Process) -> bool:
        if process.gpu is not None or process.library not in ("nccl", "rccl") or process.failure is None:
            return False
        return (process.pod, process.failure.kind) in said or (
            process.failure.is_echo and process.pod in pods
        )

    return [process for process in processes if not is_repeat(process)]


def _one_transport(carriages: Iterable[Carriage]) -> Transport | None:
    distinct = set(carriages)
    if len(distinct) > 1:
        return "mixed"
    return distinct.pop() if distinct else None


def _transport_of_job(processes: Sequence[Process], mentioned: Collection[str]) -> Transport:
    """Give the job's transport. NCCL on one node says nothing of a library that moves the KV cache beside it."""
    carriages = {carriage for process in processes for carriage in process.carriages}
    if transport := _one_transport(carriages):
        return transport
    may_leave_node = any(
        not process.is_local and (process.rank is not None or process.library not in ("nccl", "rccl"))
        for process in processes
        if process.library not in _BESIDE_COLLECTIVES
    )
    if any(process.is_local for process in processes) and not may_leave_node and "nixl" not in mentioned:
        return "local"
    return "unknown"
