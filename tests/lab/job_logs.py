"""Made-up logs, written as each library's format strings would write them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from random import Random

from gpurdma.job.logs.explanation import LogExplanation, explain_log
from gpurdma.job.logs.joining import Process, join
from gpurdma.job.logs.reading import read_log
from gpurdma.model.resource import Status

NICS = " ".join(f"[{index}]mlx5_{index}:1/RoCE" for index in range(8))


def origin(rank: int, per_node: int = 8) -> str:
    gpu = rank % per_node
    return f"train-{rank // per_node}:{100 + gpu}:{200 + gpu} [{gpu}]"


def nccl_rank(
    rank: int, ranks: int, via: str = "IB/{gpu}/GDRDMA", channels: int = 2, per_node: int = 8
) -> list[str]:
    """Write what one rank says while it starts."""
    gpu = rank % per_node
    nodes = -(-ranks // per_node)
    peer = (rank + per_node) % ranks
    way = via.format(gpu=gpu)
    messages = [
        "cudaDriverVersion 12080",
        f"NET/IB : Using {NICS} [RO]; OOB eth0:192.0.2.1<0>",
        f"Using network {way.partition('/')[0]}",
        f"DMA-BUF is available on GPU device {gpu}",
        f"ncclCommInitRank comm 0x55d0c0a1b2c0 rank {rank} nranks {ranks} cudaDev {gpu} nvmlDev {gpu} busId 1b000 "
        "commId 0x1f2e3d4c5b6a7988 - Init START",
        f"comm 0x55d0c0a1b2c0 rank {rank} nRanks {ranks} nNodes {nodes} localRanks {per_node} localRank {gpu} MNNVL 0",
    ]
    for channel in range(channels):
        messages.append(f"Channel {channel:02}/0 : {rank}[{gpu}] -> {rank ^ 1}[{gpu ^ 1}] via P2P/CUMEM")
        if nodes > 1:
            messages.append(
                f"Channel {channel:02}/0 : {peer}[{gpu}] -> {rank}[{gpu}] [receive] via NET/{way}"
            )
            messages.append(f"Channel {channel:02}/0 : {rank}[{gpu}] -> {peer}[{gpu}] [send] via NET/{way}")
    messages.append("Connected all rings, use ring PXN 0 GDR 1")
    return [f"{origin(rank, per_node)} NCCL INFO {message}" for message in messages]


def nccl_job(ranks: int, via: str = "IB/{gpu}/GDRDMA", per_node: int = 8) -> list[str]:
    return [line for rank in range(ranks) for line in nccl_rank(rank, ranks, via, per_node=per_node)]


def info(*messages: str, rank: int = 0) -> list[str]:
    return [f"{origin(rank)} NCCL INFO {message}" for message in messages]


def nccl_warning(rank: int, message: str, per_node: int = 8) -> str:
    return f"{origin(rank, per_node)} transport/net_ib.cc:2453 NCCL WARN {message}"


def completion(rank: int, status: int, nic: str = "mlx5_1", per_node: int = 8) -> str:
    """Write a failed completion, as NCCL 2.22 to 2.27 do."""
    message = (
        f"NET/IB: Got completion from peer 192.0.2.7<41233> with status={status} opcode=129 len=32611 vendor err 129 "
        f"(Recv) localGid ::ffff:198.51.100.1 remoteGids::ffff:198.51.100.7 hca {nic}"
    )
    return nccl_warning(rank, message, per_node)


def ucx(message: str, level: str = "INFO") -> str:
    return f"[1790000000.250000] [decode-0:77   :0]      ucp_worker.c:1887 UCX  {level:5} {message}"


def ucx_table(operation: str, *rows: str, scope: str = "inter-node") -> list[str]:
    """Write a table of UCX_PROTO_INFO."""
    cells = [
        f"| ucp_context_0 {scope} cfg#2 | {operation} |",
        "+------+------+",
        *(f"| {row} |" for row in rows),
    ]
    return [f"[1790000000.250000] [decode-0:77   :0]   {cell}" for cell in cells]


def glog(message: str, level: str = "E") -> str:
    return f"{level}0921 14:13:20.250000   412 rdma_context.cpp:203] {message}"


def training_steps(count: int) -> Iterator[str]:
    for step in range(count):
        yield (
            f"2026-09-21 14:{step // 60 % 60:02}:{step % 60:02} | INFO | [rank{step % 64}] step {step} | "
            f"loss {9 / (1 + step % 977):.4f} | lr 3.0e-04 | grad_norm {step % 89 / 7:.3f} | tokens/s {step * 37 % 99991}"
        )


def damaged(lines: list[str]) -> Iterator[str]:
    """Give each line several times, each time with something put in or left out."""
    random = Random(1)
    pieces = ["", "9" * 30, "٣", "\r", "\\u0000", "[", "@", ":"]
    pieces += ["9999-99-99T99:99:99Z ", "0001-01-01T00:00:00+23:00 "]
    for line in lines * 8:
        start = random.randrange(len(line))
        yield line[:start] + random.choice(pieces) + line[start + random.randrange(4) :]


def as_bytes(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def processes(lines: Iterable[str]) -> Sequence[Process]:
    return join({None: read_log([as_bytes(lines)])}).processes


def explained(lines: Iterable[str], nodes: Mapping[str, Status] | None = None) -> LogExplanation:
    return explain_log(join({None: read_log([as_bytes(lines)])}), nodes or {})
