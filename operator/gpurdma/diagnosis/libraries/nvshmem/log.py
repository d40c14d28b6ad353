"""NVSHMEM's log. Its IB transports cannot stage through the host: they start with GPUDirect, or not at all."""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.log_errors import failed_call, failed_completion, failed_with_errno
from gpurdma.diagnosis.libraries.log_facts import Choice, Clue, Fact, Failure
from gpurdma.diagnosis.libraries.log_format import (
    CUT,
    NUMBER,
    SOURCE_FILE,
    Line,
    LogFormat,
    nccl_style_origin,
    tells,
)

_NO_QUEUE_PAIR = Failure(kind="connect", message="a refusal to connect a queue pair of IBGDA")
_NO_MAP = Failure(kind="connect", message="no transport that reaches every peer")


def _transport(found: re.Match[str]) -> Iterator[Fact]:
    yield Choice("gpudirect" if found["name"].lower() in ("ibrc", "ibdevx", "ibgda") else "rdma")


def _completion(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_completion(int(found["status"]))


def _registration(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("register", "registering memory", found.string)


def _queue_pair(found: re.Match[str]) -> Iterator[Fact]:
    """Read a queue pair that did not connect. The status that starts the line is the call's errno."""
    yield failed_with_errno("connect", "ibv_modify_qp", int(found["errno"]))


_LINES = (
    Line(
        marker=b"NVSHMEM INFO Successfully initialized the transport: ",
        pattern=r"the transport: (?P<name>\w++)",
        read=_transport,
    ),
    Line(
        gate=SOURCE_FILE,
        marker=b"ibv_poll_cq failed, status: ",
        pattern=rf"failed, status: (?P<status>{NUMBER})(?!{CUT})",
        read=_completion,
    ),
    Line(gate=SOURCE_FILE, marker=b" mem registration failed", read=_registration),
    Line(
        gate=SOURCE_FILE,
        marker=b" ibv_modify_qp failed",
        pattern=rf"non-zero status: (?P<errno>{NUMBER}) ",
        read=_queue_pair,
    ),
    Line(gate=SOURCE_FILE, marker=b"mlx5dv_devx_obj_modify for INIT2RTR_QP", read=tells(_NO_QUEUE_PAIR)),
    Line(gate=SOURCE_FILE, marker=b"init failed for transport: IBGDA", read=tells(Clue("no-ibgda"))),
    Line(
        gate=SOURCE_FILE,
        marker=b"neither nv_peer_mem, or nvidia_peermem",
        read=tells(Clue("no-gpu-registration")),
    ),
    Line(gate=SOURCE_FILE, marker=b"building transport map failed", read=tells(_NO_MAP)),
)

LOG = LogFormat(
    lines=_LINES,
    origin=nccl_style_origin("NVSHMEM"),
    switch="NVSHMEM_DEBUG=INFO",
    mentions=(b"nvshmem", b"deep_ep", b"deepep"),
)
