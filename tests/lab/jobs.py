"""Imagined pods of a job, with their nodes' histories and their logs."""

from datetime import UTC, datetime, timedelta
from typing import Any

from gpurdma.model.base import format_time
from gpurdma.model.history import Entry, Kind

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
"""When the job began."""


def at(seconds: float) -> str:
    return format_time(START + timedelta(seconds=seconds))


def happened(seconds: float, kind: Kind, device: str | None = None, message: str = "It happened.") -> Entry:
    return Entry(time=START + timedelta(seconds=seconds), kind=kind, device=device, message=message)


def address(index: int) -> str:
    return f"10.0.{index // 250}.{index % 250 + 1}"


def terminated(seconds: float, code: int = 1, reason: str = "Error") -> dict[str, Any]:
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": at(0), "finishedAt": at(seconds)}}


def pod_status(
    index: int, state: dict[str, Any] | None = None, last: dict[str, Any] | None = None
) -> dict[str, Any]:
    """That of a pod which runs, unless its container has this `state`."""
    container = {
        "name": "train",
        "state": state or {"running": {"startedAt": at(0)}},
        "lastState": last or {},
    }
    phase = "Running"
    if state and "terminated" in state:
        phase = "Failed" if state["terminated"]["exitCode"] else "Succeeded"
    return {"phase": phase, "startTime": at(0), "podIP": address(index), "containerStatuses": [container]}


def pod_spec(node: str | None, gpus: int = 2) -> dict[str, Any]:
    limits = {"nvidia.com/gpu": str(gpus), "rdma/ib": "1"} if gpus else {}
    return {
        "nodeName": node,
        "containers": [{"name": "train", "image": "train", "resources": {"limits": limits}}],
    }


def nccl_start(index: int, way: str = "gpudirect", nics: tuple[str, ...] = ("mlx5_0", "mlx5_1")) -> str:
    """The lines with which a rank connects, each with the kubelet's time."""
    ports = " ".join(f"[{number}]{nic}:1/IB" for number, nic in enumerate(nics))
    network = "Socket" if way == "tcp" else "IB"
    lines = [] if way == "tcp" else [f"NET/IB : Using {ports} [RO]; OOB eth0:{address(index)}<0>"]
    lines.append(f"Using network {network}")
    lines.append(f"comm 0x1 rank {index} nRanks 512 nNodes 512 localRanks 1 localRank 0 MNNVL 0")
    for number in range(len(nics)):
        via = f"NET/{network}/{number}{'/GDRDMA' if way == 'gpudirect' else ''}"
        lines.append(f"Channel 0{number}/0 : 511[0] -> {index}[0] [receive] via {via}")
    return "".join(f"{at(5)} train-{index}:7:9 [0] NCCL INFO {line}\n" for line in lines)


def nccl_stall(index: int, seconds: float, peer: int, nic: str = "mlx5_1") -> str:
    """The line with which a rank runs out of retries."""
    return (
        f"{at(seconds)} train-{index}:7:11 [0] transport/net_ib.cc:2453 NCCL WARN NET/IB: Got completion from peer "
        f"{address(peer)}<41234> with status=12 opcode=0 len=0 vendor err 129 (Recv) hca {nic}\n"
    )
