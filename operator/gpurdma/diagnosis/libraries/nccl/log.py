"""NCCL's log, from 2.3 to 2.30. RCCL and the plugins that derive from NCCL's own IB transport write the same.

Only a channel's line shows GPUDirect. `GDR 1` is also printed where no network is used, and `GPU Direct RDMA Enabled`
and `DMA-BUF is available` say what could be done.

Errors are known without their `NCCL WARN`, since PyTorch repeats the last one bare when NCCL_DEBUG is not set.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from gpurdma.diagnosis.libraries.log_errors import event_facts, failed_call, failed_completion
from gpurdma.diagnosis.libraries.log_facts import (
    Carriage,
    Choice,
    Clue,
    Connection,
    Devices,
    Fact,
    Failure,
    Nodes,
    Rank,
)
from gpurdma.diagnosis.libraries.log_format import (
    ADDRESS,
    COMPLETION,
    CUT,
    NIC,
    NUMBER,
    Line,
    LogFormat,
    nccl_style_origin,
    tells,
)

_INFO = b"NCCL INFO "
_WARN = b"NCCL WARN "

_CHANNEL = (
    rf" (?P<sender>{NUMBER})(?:\[\w++\])? -> (?P<receiver>{NUMBER})(?:\[\w++\])?(?: \[(?P<way>send|receive)\])?"
    rf" via NET/(?P<network>[^/]{{1,40}}+)/(?P<device>{NUMBER})(?:\(\d++\))?"
    rf"(?:(?P<gpudirect>/GDRDMA)|(?P<cut>/G|\(|/?{CUT}))?"
)
_WITH_GPUDIRECT = rb"[^/\n]{1,40}+/[\d()]{1,20}+/G"
_NO_SEND = rb"(?<!send\] via NET/)"
_COMMUNICATOR = rf" rank (?P<rank>{NUMBER}) n[rR]anks (?P<ranks>{NUMBER}) (?:nNodes (?P<nodes>{NUMBER}) )?"

_NUMBERED_DEVICE = re.compile(rf"\[({NUMBER})\] ?=?([^\[;]++)")
_PORT = re.compile(rf"(?<![\w.+-])({NIC}):(?:uverbs\d++:)?\d")
_GID = r"[0-9a-f:.]{2,45}+"
_COMPLETION_DETAILS = {
    "peer": re.compile(rf"from peer ({ADDRESS})"),
    "gid": re.compile(rf" localGid ({_GID})"),
    "peer_gid": re.compile(rf" remoteGids? ?({_GID})"),
    "nic": re.compile(rf" hca ({NIC})"),
}
_VENDOR_ERROR = re.compile(rf"vendor[ _]err[ =]({NUMBER})")
_QUEUE_PAIR = re.compile(
    rf"on dev (?P<nic>{NIC}):.{{0,80}}?local GID index (?P<index>{NUMBER}), "
    rf"local GID (?:(?P<gid>{_GID})|N/A), remote GID (?P<peer_gid>{_GID})?"
)


def _channel(found: re.Match[str]) -> Iterator[Fact]:
    sends = found["way"] == "send"
    carriage: Carriage = "host"
    if found["gpudirect"]:
        carriage = "gpudirect"
    elif found["network"].endswith("Socket"):
        carriage = "tcp"
    elif found["cut"]:
        return
    yield Rank(int(found["sender" if sends else "receiver"]))
    yield Connection(carriage, found["device"], only_sends=sends)


def _communicator(found: re.Match[str]) -> Iterator[Fact]:
    yield Rank(int(found["rank"]), int(found["ranks"]))
    if found["nodes"]:
        yield Nodes(int(found["nodes"]))


def _devices(found: re.Match[str]) -> Iterator[Fact]:
    yield _listed_devices(found["list"])


@lru_cache(maxsize=64)
def _listed_devices(text: str) -> Devices:
    """Read the list of devices. From 2.20 to 2.23 a fused one has its ports in braces, numbered anew."""
    ports = re.sub(r"\{[^{}]*+\}", lambda braces: re.sub(r"\[\d++\]", "", braces[0]), text)
    return Devices(
        tuple((number, tuple(_PORT.findall(each))) for number, each in _NUMBERED_DEVICE.findall(ports))
    )


def _fused_device(found: re.Match[str]) -> Iterator[Fact]:
    yield Devices(((found["number"], tuple(found["names"].split("+"))),))


def _completion(found: re.Match[str]) -> Iterator[Fact]:
    vendor_error = _VENDOR_ERROR.search(found.string)
    failure = failed_completion(int(found["status"]), int(vendor_error[1]) if vendor_error else None)
    details = {
        name: detail[1]
        for name, pattern in _COMPLETION_DETAILS.items()
        if (detail := pattern.search(found.string))
    }
    yield replace(
        failure,
        nic=details.get("nic"),
        peer=details.get("peer"),
        gid=details.get("gid"),
        peer_gid=details.get("peer_gid"),
    )


def _registration(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("register", found["call"], found["rest"])


def _queue(found: re.Match[str]) -> Iterator[Fact]:
    if "retrying" in found["rest"]:
        return
    failure = failed_call("connect", found["call"], found["rest"])
    if details := _QUEUE_PAIR.search(found["rest"]):
        failure = replace(
            failure,
            nic=details["nic"],
            gid=details["gid"],
            gid_index=int(details["index"]),
            peer_gid=details["peer_gid"],
        )
    if failure.gid == "::" or failure.errno == "ENODATA":
        failure = replace(failure, kind="address")
    yield failure


def _event(found: re.Match[str]) -> Iterator[Fact]:
    return event_facts(found["event"], found["nic"])


def _closed(found: re.Match[str]) -> Iterator[Fact]:
    yield Failure(kind="closed", message="a socket that its peer closed", peer=found["peer"])


def _why_no_gpudirect(found: re.Match[str]) -> Iterator[Fact]:
    yield Clue("too-far") if found["far"] else Clue("no-gpu-registration", found["nic"])


def _channel_line(marker: bytes, then: bytes = b"") -> Line:
    return Line(gate=_INFO, marker=marker, then=then, pattern=_CHANNEL, read=_channel)


def _completion_line(then: bytes) -> Line:
    pattern = rf"Got completion .{{0,120}}?with (?:error |status=)(?:[A-Z_]++\()?(?P<status>{NUMBER})[ ,)]"
    return Line(gate=COMPLETION, marker=b"Got completion ", then=then, pattern=pattern, read=_completion)


def _status(number: bytes) -> bytes:
    return rb"[^\n]{0,120}?with (?:error |status=)(?:[A-Z_]++\()?" + number + rb"[ ,)]"


_NO_NETWORK = tells(Clue("no-network"), Failure(kind="connect", message="no network to start with"))

_LINES = (
    _channel_line(b"via NET/", _NO_SEND + rb"(?=" + _WITH_GPUDIRECT + rb")"),
    _channel_line(b"via NET/", _NO_SEND + rb"(?!" + _WITH_GPUDIRECT + rb"|Socket/)"),
    _channel_line(b"via NET/Socket/"),
    _channel_line(b"[send] via NET/"),
    Line(gate=_INFO, marker=b" nNodes 1 localRanks ", pattern=_COMMUNICATOR, read=_communicator),
    Line(gate=_INFO, marker=b" nNodes ", then=rb"(?!1 )", pattern=_COMMUNICATOR, read=_communicator),
    Line(gate=_INFO, marker=b" nranks ", pattern=_COMMUNICATOR + "cudaDev", read=_communicator),
    Line(gate=_INFO, marker=b"INFO Using network Socket", read=tells(Choice("tcp"))),
    Line(gate=_INFO, marker=b"INFO Using network IB", read=tells(Choice("rdma"))),
    Line(gate=_INFO, marker=b"INFO NET/IB : Using [", pattern=r"Using (?P<list>[^;]++)", read=_devices),
    Line(
        gate=_INFO,
        marker=b" : Made virtual device [",
        pattern=rf"device \[(?P<number>{NUMBER})\] name=(?P<names>{NIC}) ",
        read=_fused_device,
    ),
    Line(gate=_INFO, marker=b"NET/IB : No device found", read=tells(Clue("no-device"))),
    Line(gate=_INFO, marker=b"NCCL_IB_DISABLE set by environment to 1", read=tells(Clue("rdma-disabled"))),
    Line(gate=_INFO, marker=b"NCCL_NET_GDR_READ set by environment to 0", read=tells(Clue("sends-staged"))),
    Line(gate=_WARN, marker=b"Failed to initialize any NET plugin", read=_NO_NETWORK),
    Line(gate=_WARN, marker=b"WARN Error: network ", read=_NO_NETWORK),
    Line(
        gate=_INFO,
        marker=b"GPU Direct RDMA Disabled for ",
        pattern=rf"(?P<far>\(distance )|HCA \d++ '(?P<nic>{NIC})'",
        read=_why_no_gpudirect,
    ),
    _completion_line(_status(b"12")),
    _completion_line(_status(b"5")),
    _completion_line(_status(rb"(?!(?:12|5)\D)\d++")),
    Line(
        marker=b"Call to ibv_",
        then=rb"reg_",
        pattern=r"Call to (?P<call>ibv_reg_(?:mr|mr_iova2|dmabuf_mr)) failed(?P<rest>.*)",
        read=_registration,
    ),
    Line(
        marker=b"Call to ibv_",
        then=rb"modify_qp|create_[qc]",
        pattern=r"Call to (?P<call>ibv_(?:modify_qp|create_qp|create_cq)) failed(?P<rest>.*)",
        read=_queue,
    ),
    Line(
        gate=_WARN,
        marker=b" async ",
        pattern=rf"NET/IB ?: (?:(?P<nic>{NIC}):\d++ )?(?:Got (?:non-fatal )?)?async (?P<event>.*)",
        read=_event,
    ),
    Line(
        gate=_WARN,
        marker=b"Connection closed by remote peer",
        pattern=rf"remote peer(?: (?P<peer>{ADDRESS})<)?",
        read=_closed,
    ),
)

LOG = LogFormat(
    lines=_LINES,
    origin=nccl_style_origin("NCCL"),
    routine=_INFO,
    switch="NCCL_DEBUG=INFO",
    mentions=(b"nccl",),
)
