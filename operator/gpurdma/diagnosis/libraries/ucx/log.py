"""UCX's log.

At the level `info` it names each endpoint's lanes, which tells TCP from RDMA. Only the tables of UCX_PROTO_INFO show
what becomes of GPU memory. A table's last row is the one for large messages: small ones are copied in any case.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpurdma.diagnosis.libraries.log_errors import event_facts, failed_call, worded_completion
from gpurdma.diagnosis.libraries.log_facts import (
    Carriage,
    Choice,
    Clue,
    Connection,
    Fact,
    Failure,
    Heading,
    TableRow,
)
from gpurdma.diagnosis.libraries.log_format import ADDRESS, COMPLETION, NIC, NUMBER, Line, LogFormat, tells

_GATE = b" UCX  "
_ERROR = b" UCX  ERROR "

_TIMEOUT = Failure(kind="retries", message="an endpoint timeout")
_RESET = Failure(kind="closed", message="a connection that its peer reset")
_NO_TRANSPORT = Failure(kind="connect", message="no transport that reaches the peer")
_NO_DEVICE = Failure(kind="connect", message="no usable transport or device")

_RDMA_LANE = re.compile(rf"\b(?:(?:rc|dc|ud|gga)_(?:mlx5|verbs)|rc_gda|rc|ud|srd)/(?:cuda\d++-)?({NIC})")
_TCP_LANE = re.compile(rf"\btcp/(?!lo\b)({NIC})")
_KEEPALIVE = re.compile(r"\bka\([^()]*+\)")
_SCOPE = re.compile(r"\b(inter-node|intra-node|self) cfg#")
_OPERATION = re.compile(r" by ucp_|rendezvous data ")
_GPU_MEMORY = re.compile(r" (?:from|to|into) (?:cuda|rocm)(?!-managed)")
_STAGED = re.compile(r"software emulation|frag host|(?:cuda|rocm)_copy|pipeline")
_DESTINATION = re.compile(rf"dgid=({ADDRESS}) (?:flow_label=\w++ )?sgid_index=({NUMBER})")
_ON_DEVICE = re.compile(rf" on ({NIC}) failed")


def _lanes(found: re.Match[str]) -> Iterator[Fact]:
    """Read an endpoint's lanes. Before 1.15 the line does not say whether the peer is on another node."""
    lanes = _KEEPALIVE.sub("", found["lanes"])
    between_nodes = "inter-node" in found[0]
    if nics := _RDMA_LANE.findall(lanes):
        yield Choice("rdma", tuple(nics), between_nodes)
    elif _TCP_LANE.search(lanes):
        yield Choice("tcp", (), between_nodes)


def _table(found: re.Match[str]) -> Iterator[Fact]:
    """Read a line of a table. Its title has the endpoint and the operation, in one line or in two."""
    text = found.string
    if scope := _SCOPE.search(text):
        yield Heading(between_nodes=scope[1] == "inter-node")
    if _OPERATION.search(text):
        yield Heading(gpu_memory=bool(_GPU_MEMORY.search(text)) and "atomic" not in text)
    elif "..inf " in text:
        yield from _last_row(text)


def _last_row(text: str) -> Iterator[Fact]:
    carriage: Carriage
    if nics := _RDMA_LANE.findall(text):
        if _STAGED.search(text):
            carriage = "host"
        elif "zero-copy" in text:
            carriage = "gpudirect"
        else:
            return
        for nic in nics:
            yield TableRow(Connection(carriage, nic))
    elif interface := _TCP_LANE.search(text):
        yield TableRow(Connection("tcp", interface[1]))


def _mlx5_completion(found: re.Match[str]) -> Iterator[Fact]:
    yield replace(worded_completion(found.string, int(found["vendor"], 16)), nic=found["nic"])


def _verbs_completion(found: re.Match[str]) -> Iterator[Fact]:
    yield worded_completion(found.string)


def _registration(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("register", found["call"], found.string)
    if "max locked memory" in found.string:
        yield Clue("memlock")


def _mapping(found: re.Match[str]) -> Iterator[Fact]:
    yield replace(failed_call("register", "ucp_mem_map", found.string), nic=found["nic"])


def _address_handle(found: re.Match[str]) -> Iterator[Fact]:
    failure = failed_call("connect", "ibv_create_ah", found.string)
    if device := _ON_DEVICE.search(found.string):
        failure = replace(failure, nic=device[1])
    if destination := _DESTINATION.search(found.string):
        failure = replace(failure, peer_gid=destination[1], gid_index=int(destination[2]))
    yield failure


def _queue_pair(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("connect", "ibv_modify_qp", found.string)


def _queue(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("connect", "ibv_create_cq", found.string)
    if "max locked memory" in found.string:
        yield Clue("memlock")


def _event(found: re.Match[str]) -> Iterator[Fact]:
    return event_facts(found["event"], found["nic"])


def _endpoint(found: re.Match[str]) -> Iterator[Fact]:
    """Read the error of an endpoint whose program has no handler for it."""
    lane = _RDMA_LANE.search(found.string)
    failure = _TIMEOUT if found["error"] == "Endpoint timeout" else _RESET
    yield replace(failure, nic=lane[1] if lane else None)


def _unavailable(found: re.Match[str]) -> Iterator[Fact]:
    """Read which of the devices or transports that its variables name UCX does not have."""
    if found["kind"] == "network device" or re.search(r"'(?:rc|dc|ud|ib|srd)", found["names"]):
        yield Clue("no-device")
    if re.search(r"'(?:cuda|rocm)", found["names"]):
        yield Clue("no-gpu-support")


def _lanes_lines(then: bytes) -> list[Line]:
    pattern = r"(?:inter-node cfg#\d++|ep_cfg\[\d++\]:) (?P<lanes>.*)"
    return [
        Line(gate=_GATE, marker=marker, then=rb"\d++(?:\]:)? \w++\(" + then, pattern=pattern, read=_lanes)
        for marker in (b"inter-node cfg#", b"ep_cfg[")
    ]


_LINES = (
    *_lanes_lines(rb"tcp/"),
    *_lanes_lines(rb"(?!tcp/)"),
    Line(marker=b"]   | ", read=_table),
    # A completion that ends the process is printed without UCX's usual start of a line.
    Line(
        marker=b" (synd 0x",
        pattern=rf" on (?P<nic>{NIC}):\d++/\w++ \(synd \w++ vend 0x(?P<vendor>[0-9a-f]{{1,4}}) ",
        read=_mlx5_completion,
    ),
    Line(gate=COMPLETION, marker=b"send completion with error: ", read=_verbs_completion),
    Line(
        gate=_ERROR,
        marker=b"ibv_reg_",
        pattern=r"ERROR ++(?:\S++ )?(?P<call>ibv_reg_(?:dmabuf_)?mr)\(",
        read=_registration,
    ),
    Line(
        gate=_ERROR,
        marker=b"failed to register address ",
        pattern=rf"ERROR ++failed to register address (?:.{{0,200}}? on md\[\d++\]=(?P<nic>{NIC}))?",
        read=_mapping,
    ),
    Line(gate=_ERROR, marker=b"ibv_create_ah(", pattern=r"ERROR ++ibv_create_ah", read=_address_handle),
    Line(gate=_ERROR, marker=b"no usable transports/devices", read=tells(_NO_DEVICE, Clue("no-device"))),
    Line(
        gate=_GATE,
        marker=b": error '",
        pattern=r"error '(?P<error>Endpoint timeout|Connection reset)",
        read=_endpoint,
    ),
    Line(marker=b": unhandled timeout error", read=tells(_TIMEOUT)),
    Line(gate=_ERROR, marker=b"error modifying QP to ", read=_queue_pair),
    Line(gate=_ERROR, marker=b"ibv_create_cq(", pattern=r"ERROR .{0,80}?ibv_create_cq", read=_queue),
    Line(
        gate=_ERROR,
        marker=b" transport to ",
        pattern=r"ERROR ++no [\w -]{1,60} transport to ",
        read=tells(_NO_TRANSPORT),
    ),
    Line(
        gate=_GATE,
        marker=b"IB Async event on ",
        pattern=rf"event on (?P<nic>{NIC}): (?P<event>.*)",
        read=_event,
    ),
    Line(
        gate=_GATE,
        marker=b" not available, please use one or more of",
        pattern=r"(?P<kind>network device|transport)s? (?P<names>'\S{1,400}+) (?:is|are) not available",
        read=_unavailable,
    ),
)

LOG = LogFormat(
    lines=_LINES,
    origin=re.compile(
        rf"(?:\[(?P<epoch>\d{{10}}\.\d{{6}})\] )?\[(?P<host>[\w.()-]++):(?P<pid>{NUMBER}) *+:[\w:-]++\] ",
        re.ASCII,
    ),
    switch="UCX_LOG_LEVEL=info UCX_PROTO_INFO=y",
    mentions=(b"ucx",),
)
