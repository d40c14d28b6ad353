"""The log of Mooncake's transfer engine. It tells TCP from RDMA, and never says whose memory it has registered."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpurdma.diagnosis.libraries.log_errors import event_facts, failed_call, worded_completion
from gpurdma.diagnosis.libraries.log_facts import Choice, Clue, Fact, Failure
from gpurdma.diagnosis.libraries.log_format import ADDRESS, NIC, NUMBER, SOURCE_FILE, Line, LogFormat, tells

_TCP = Choice("tcp", between_nodes=True)
_NO_EXPORT = Failure(
    kind="register", message="a failure to export GPU memory as a dma-buf", errno="EOPNOTSUPP"
)

_NIC_PATH = rf"(?P<peer>[\w.:%\[\]-]{{1,90}}+)@(?P<peer_nic>{NIC})"
_HANDSHAKE = re.compile(
    rf"@(?P<nic>{NIC}), peer={_NIC_PATH}.{{0,120}}?local_gid=(?P<gid>{ADDRESS}), "
    rf"local_gid_index=(?P<index>{NUMBER}), peer_gid=(?P<peer_gid>{ADDRESS})"
)


def _host_of(server: str) -> str:
    """Take the port off a server's name."""
    host, _, _ = server.rpartition(":")
    return host.strip("[]") or server


def _device(found: re.Match[str]) -> Iterator[Fact]:
    yield Choice("rdma", (found["nic"],), between_nodes=True)


def _completion(found: re.Match[str]) -> Iterator[Fact]:
    failure = worded_completion(found["rest"])
    yield replace(failure, nic=found["nic"], peer=_host_of(found["peer"]), peer_nic=found["peer_nic"])


def _registration(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("register", "registering memory", found.string)


def _queue(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("connect", "ibv_create_qp", found.string)


def _handshake(found: re.Match[str]) -> Iterator[Fact]:
    failure = failed_call("connect", "ibv_modify_qp", found.string)
    if details := _HANDSHAKE.search(found.string):
        failure = replace(
            failure,
            nic=details["nic"],
            peer=_host_of(details["peer"]),
            peer_nic=details["peer_nic"],
            gid=details["gid"],
            gid_index=int(details["index"]),
            peer_gid=details["peer_gid"],
        )
    yield failure


def _no_gid(found: re.Match[str]) -> Iterator[Fact]:
    """Note a NIC that Mooncake leaves out. That is an error only if it is left with none."""
    yield Clue("no-gid", found["nic"])


def _event(found: re.Match[str]) -> Iterator[Fact]:
    return event_facts(found["event"], found["nic"])


def _slice_line(then: bytes) -> Line:
    return Line(
        marker=b"Worker: Process failed for slice",
        then=then,
        pattern=rf"local_nic: (?P<nic>{NIC}), peer_nic: {_NIC_PATH}(?P<rest>.*)",
        read=_completion,
    )


_FLUSHED = rb"[^\n]{0,400}?Flushed"
_NO_NIC = Failure(kind="connect", message="no RDMA device that it can use")

_LINES = (
    Line(gate=SOURCE_FILE, marker=b"] RDMA device: ", pattern=rf"device: (?P<nic>{NIC}), LID", read=_device),
    Line(gate=SOURCE_FILE, marker=b"TcpTransport: listen on port", read=tells(_TCP)),
    Line(gate=SOURCE_FILE, marker=b"MC_FORCE_TCP is set, using TCP", read=tells(_TCP, Clue("rdma-disabled"))),
    Line(
        gate=SOURCE_FILE, marker=b"Topology discovery complete. Found 0 HCAs", read=tells(Clue("no-device"))
    ),
    _slice_line(_FLUSHED),
    _slice_line(rb"(?!" + _FLUSHED + rb")"),
    Line(gate=SOURCE_FILE, marker=b"] Failed to register memory 0x", read=_registration),
    Line(gate=SOURCE_FILE, marker=b"Failed to retrieve dmabuf for ", read=tells(_NO_EXPORT)),
    Line(gate=SOURCE_FILE, marker=b"] Failed to create QP", read=_queue),
    Line(gate=SOURCE_FILE, marker=b"Failed to modify QP to RT", read=_handshake),
    Line(gate=SOURCE_FILE, marker=b"GID is NULL, please check your GID", read=tells(Clue("no-gid"))),
    Line(
        gate=SOURCE_FILE,
        marker=b"No suitable GID found on ",
        pattern=rf"found on (?P<nic>{NIC})",
        read=_no_gid,
    ),
    Line(gate=SOURCE_FILE, marker=b"RdmaTransport: No available RNIC", read=tells(_NO_NIC)),
    Line(
        gate=SOURCE_FILE,
        marker=b"Worker: Received context async event ",
        pattern=rf"async event (?P<event>.{{1,60}}?) for context (?P<nic>{NIC})",
        read=_event,
    ),
)

LOG = LogFormat(lines=_LINES, switch="MC_LOG_LEVEL=INFO", mentions=(b"mooncake",))
