"""libfabric's log, and the errors of its EFA provider, which other libraries pass on."""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.log_errors import failed_call
from gpurdma.diagnosis.libraries.log_facts import Choice, Clue, Fact, Failure, FailureKind
from gpurdma.diagnosis.libraries.log_format import ADDRESS, CUT, NUMBER, Line, LogFormat, tells

_GATE = b"libfabric:"

_EFA_ERRORS: dict[int, tuple[FailureKind, str]] = {
    1: ("flushed", "work request flushed"),
    5: ("protection", "invalid local key"),
    7: ("refused", "bad remote address"),
    8: ("closed", "connection reset by the peer"),
    9: ("retries", "the peer's queue pair is gone"),
    13: ("retries", "unresponsive remote"),
    15: ("retries", "unreachable remote"),
    4124: ("retries", "unresponsive receiver"),
    4126: ("retries", "unresponsive receiver, with no handshake"),
}
"""By the provider's own errno."""
_NEVER_ANSWERED = (15, 4126)

_PROVIDER_ERRNO = re.compile(rf"(?:Error: |prov_errno: |\((?=\d++\)$))({NUMBER})")
_PEER = re.compile(rf"Peer E(?:P|FA) addr: fi_addr_efa://\[({ADDRESS})\]")


def efa_completion(text: str) -> Iterator[Fact]:
    """Read what a failed completion says. Older plugins give the provider's error only in words."""
    number = _PROVIDER_ERRNO.search(text)
    errno = int(number[1]) if number else 0
    kind, words = _EFA_ERRORS.get(errno, ("transfer", "a failed completion"))
    if not errno and "unresponsive" in text.lower():
        kind, words = _EFA_ERRORS[4124]
    peer = _PEER.search(text)
    message = f"{words} (provider error {errno})" if errno else words
    yield Failure(kind=kind, message=message, peer_gid=peer[1] if peer else None)
    if errno in _NEVER_ANSWERED:
        yield Clue("never-answered")


def _completion(found: re.Match[str]) -> Iterator[Fact]:
    return efa_completion(found.string.rstrip(CUT + " "))


def _registration(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("register", "fi_mr_regattr", found.string)


_LINES = (
    Line(gate=_GATE, marker=b"Opened fabric: efa", read=tells(Choice("rdma"))),
    Line(gate=_GATE, marker=b"ibv_open_device failed", read=tells(Clue("shut-device"))),
    Line(gate=_GATE, marker=b"provider efa output empty list", read=tells(Clue("no-device"))),
    Line(gate=_GATE, marker=b"Unable to register MR", read=_registration),
    Line(
        gate=_GATE,
        marker=b"xe_handle_error():",
        pattern=r"<(?:warn|info)> err: \d++, message: ",
        read=_completion,
    ),
)

LOG = LogFormat(
    lines=_LINES,
    origin=re.compile(rf"libfabric:(?P<pid>{NUMBER}):(?:(?P<epoch>\d{{10}}):)?", re.ASCII),
    switch="FI_LOG_LEVEL=info",
    mentions=(b"libfabric",),
)
