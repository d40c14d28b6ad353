"""NCCL's log, from 2.3 to 2.30. RCCL and the plugins that derive from NCCL's own IB transport write the same.

Only a channel's line shows GPUDirect. `GDR 1` is also printed where no network is used, and `GPU Direct RDMA Enabled`
and `DMA-BUF is available` say what could be done.

Errors are known without their `NCCL WARN`, since PyTorch repeats the last one bare when NCCL_DEBUG is not set.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpurdma.diagnosis.libraries.log_errors import event_facts, failed_call, failed_completion
from gpurdma.diagnosis.libraries.log_facts import (
    Carriage,
    Choice,
    Clue,
    Connection,
    Device,
    Fact,
    Failure,
    Nodes,
    Rank,
)
from gpurdma.diagnosis.libraries.log_format import (
    ADDRESS,
    NIC,
    NUMBER,
    Line,
    LogFormat,
    nccl_style_origin,
    tells,
)

INFO = b"NCCL INFO "
WARN = b"NCCL WARN "

_CHANNEL = (
    rf" (?P<sender>{NUMBER})(?:\[\w++\])? -> (?P<receiver>{NUMBER})(?:\[\w++\])?(?: \[(?P<way>send|receive)\])?"
    rf" via NET/(?P<network>[^/]{{1,40}}+)/(?P<device>{NUMBER})(?:\(\d++\))?(?P<gpudirect>/GDRDMA)?"
)
_NETWORK_AND_DEVICE = rb"[^/\n]{1,40}+/\d++(?:\(\d++\))?+"
_WITHOUT_GPUDIRECT = rb"(?!(?:Fast)?Socket/)" + _NETWORK_AND_DEVICE + rb"(?!/G|/\s|\()"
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
    yield Rank(int(found["sender" if sends else "receiver"]))
    yield Connection(carriage, found["device"], only_sends=sends)


def _communicator(found: re.Match[str]) -> Iterator[Fact]:
    yield Rank(int(found["rank"]), int(found["ranks"]))
    if found["nodes"]:
        yield Nodes(int(found["nodes"]))


def _devices(found: re.Match[str]) -> Iterator[Fact]:
    """Read the list of devices. From 2.20 to 2.23 a fused one has its ports in braces, numbered anew."""
    ports = re.sub(r"\{[^{}]*+\}", lambda braces: re.sub(r"\[\d++\]", "", braces[0]), found["list"])
    for number, text in _NUMBERED_DEVICE.findall(ports):
        yield Device(number, tuple(_PORT.findall(text)))


def _fused_device(found: re.Match[str]) -> Iterator[Fact]:
    yield Device(found["number"], tuple(found["names"].split("+")))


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
    yield Clue("too-far" if "(distance " in found.string else "no-gpu-registration")


def _channel_line(then: bytes, *, needs_its_end: bool = False) -> Line:
    return Line(
        gate=INFO,
        marker=b" via NET/",
        then=then,
        pattern=_CHANNEL,
        read=_channel,
        needs_its_end=needs_its_end,
    )


def _completion_line(then: bytes) -> Line:
    pattern = rf"Got completion .{{0,120}}?with (?:error |status=)(?:[A-Z_]++\()?(?P<status>{NUMBER})[ ,)]"
    return Line(marker=b"Got completion ", then=then, pattern=pattern, read=_completion)


def _status(number: bytes) -> bytes:
    return rb"[^\n]{0,120}?with (?:error |status=)(?:[A-Z_]++\()?" + number + rb"[ ,)]"


_LINES = (
    _channel_line(_NETWORK_AND_DEVICE + rb"/GDRDMA"),
    _channel_line(rb"(?:Fast)?Socket/"),
    _channel_line(rb"(?<=send\] via NET/)" + _WITHOUT_GPUDIRECT, needs_its_end=True),
    _channel_line(rb"(?<!send\] via NET/)" + _WITHOUT_GPUDIRECT, needs_its_end=True),
    Line(gate=INFO, marker=b" nNodes 1 localRanks ", pattern=_COMMUNICATOR, read=_communicator),
    Line(gate=INFO, marker=b" nNodes ", then=rb"(?!1 )", pattern=_COMMUNICATOR, read=_communicator),
    Line(gate=INFO, marker=b" nranks ", pattern=_COMMUNICATOR + "cudaDev", read=_communicator),
    Line(gate=INFO, marker=b"INFO Using network Socket", read=tells(Choice("tcp"))),
    Line(gate=INFO, marker=b"INFO Using network IB", read=tells(Choice("rdma"))),
    Line(gate=INFO, marker=b"INFO NET/IB : Using [", pattern=r"Using (?P<list>[^;]++)", read=_devices),
    Line(
        gate=INFO,
        marker=b" : Made virtual device [",
        pattern=rf"device \[(?P<number>{NUMBER})\] name=(?P<names>{NIC}) ",
        read=_fused_device,
    ),
    Line(gate=INFO, marker=b"NET/IB : No device found", read=tells(Clue("no-device"))),
    Line(gate=INFO, marker=b"NCCL_IB_DISABLE set by environment to 1", read=tells(Clue("rdma-disabled"))),
    Line(gate=INFO, marker=b"GPU Direct RDMA Disabled for ", read=_why_no_gpudirect),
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
        gate=WARN,
        marker=b" async ",
        pattern=rf"NET/IB ?: (?:(?P<nic>{NIC}):\d++ )?(?:Got (?:non-fatal )?)?async (?P<event>.*)",
        read=_event,
    ),
    Line(
        gate=WARN,
        marker=b"Connection closed by remote peer",
        pattern=rf"remote peer(?: (?P<peer>{ADDRESS})<)?",
        read=_closed,
    ),
)

LOG = LogFormat(lines=_LINES, origin=nccl_style_origin("NCCL"), switch="NCCL_DEBUG=INFO", mentions=(b"nccl",))
