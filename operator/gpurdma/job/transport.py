"""How a job's bytes go between nodes, from its logs and from what its nodes' kernels show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from gpurdma.job.answer import BETWEEN_NODES, JobFinding, JobTransport
from gpurdma.job.member import Member
from gpurdma.job.peers import spans_nodes, talk_between_nodes
from gpurdma.model.text import counted, listed
from gpurdma.model.users import DOUBTS

_WOULD_SHOW: Final = "A log would: set NCCL_DEBUG=INFO, or for UCX and NIXL UCX_PROTO_INFO=y."
_MOST_NAMES: Final = 4


class Shown(NamedTuple):
    """A transport, and what shows it."""

    transport: JobTransport
    source: str = ""


def of_member(member: Member, *, has_peers: bool) -> Shown:
    """Give one pod's transport. Its log knows its connections, so that goes before the kernel.

    A pod that has no RDMA device open uses TCP only if it is shown to have peers on other nodes.
    """
    by_log = member.logged.transport
    by_kernel = member.user.transport if member.user else "unknown"
    if by_log in BETWEEN_NODES:
        return Shown(by_log, "logs")
    if by_kernel in ("gpudirect", "host"):
        return Shown(by_kernel, "kernel")
    if by_log == "local":
        return Shown("local", "logs")
    return Shown("tcp", "kernel") if by_kernel == "none" and has_peers else Shown("unknown")


def _why_unknown(members: Sequence[Member]) -> str:
    doubts = [DOUBTS.get(member.user.reason or "") for member in members if member.user]
    if doubt := next(filter(None, doubts), None):
        return f"The kernel does not show it, as {doubt}. {_WOULD_SHOW}"
    if any(member.user and member.user.transport == "none" for member in members):
        return f"It has no RDMA device open, which is harmless unless it sends to other nodes. {_WOULD_SHOW}"
    return f"Nothing shows it. {_WOULD_SHOW}"


def of_job(members: Sequence[Member], *, is_whole: bool) -> tuple[JobTransport, str]:
    """Give a job's transport, and a sentence on what shows it. One pod that is asked about is not a whole job."""
    has_peers = talk_between_nodes(members)
    shown = {member.name: of_member(member, has_peers=has_peers) for member in members}
    pods: dict[JobTransport, list[str]] = defaultdict(list)
    for name, each in shown.items():
        if each.transport in BETWEEN_NODES:
            pods[each.transport].append(name)
    if len(pods) > 1 or "mixed" in pods:
        rarest_first = sorted(pods.items(), key=lambda item: len(item[1]))
        return "mixed", "; ".join(f"{way}: {listed(names, _MOST_NAMES)}" for way, names in rarest_first) + "."
    if pods:
        [(transport, names)] = pods.items()
        sources = " and the ".join(sorted({shown[name].source for name in names}, reverse=True))
        silent = [member for member in members if member.has_gpu and member.name not in names]
        share = f", for {len(names):,} of {counted(len(names) + len(silent), 'pod')}" if silent else ""
        return transport, f"Shown by the {sources}{share}."
    is_placed = all(member.node for member in members if member.has_gpu)
    if is_whole and is_placed and not spans_nodes(members):
        return "local", "Its GPUs are all on one node."
    if all(shown[member.name].transport == "local" for member in members if member.has_gpu):
        return "local", "The logs show no peer on another node."
    return "unknown", _why_unknown(members)


def kernel_findings(members: Sequence[Member]) -> Iterator[JobFinding]:
    """Note the pods that the kernel shows to go without GPUDirect. What a log shows is among the logs' findings."""
    has_peers = talk_between_nodes(members)
    rules: list[tuple[JobTransport, str, str]] = [
        (
            "tcp",
            "JobUsesTcp",
            "has its GPUs open and no RDMA device, so what it sends to other nodes goes over TCP",
        ),
        (
            "host",
            "JobStagesThroughHost",
            "sends by RDMA with no GPU memory registered, so through host memory",
        ),
    ]
    for transport, code, what in rules:
        found = [
            member for member in members if of_member(member, has_peers=has_peers) == (transport, "kernel")
        ]
        if found:
            names = [member.name for member in found]
            who = names[0] if len(names) == 1 else f"each of {counted(len(names), 'pod')}"
            yield JobFinding(
                code=code,
                severity="warning",
                message=f"The kernel shows that {who} {what}.",
                fix="Mend any other finding first. If there is none, set NCCL_DEBUG=INFO or UCX_PROTO_INFO=y and "
                "ask again, as the log says why. A job that has only just started may not have connected yet.",
                pods=names,
                nodes=list(dict.fromkeys(member.node.name for member in found if member.node)),
            )
