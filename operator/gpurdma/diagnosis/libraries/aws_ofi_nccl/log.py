"""The lines that aws-ofi-nccl adds to NCCL's log."""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.libfabric.log import efa_completion
from gpurdma.diagnosis.libraries.log_errors import failed_call
from gpurdma.diagnosis.libraries.log_facts import Choice, Clue, Fact, Failure
from gpurdma.diagnosis.libraries.log_format import Line, LogFormat, nccl_style_origin, tells

_GATE = b"NET/OFI "
_NO_ADDRESS = Failure(kind="connect", message="a refusal of the peer's address")


def _provider(found: re.Match[str]) -> Iterator[Fact]:
    yield Choice("tcp" if found["provider"] in ("tcp", "sockets") else "rdma")


def _completion(found: re.Match[str]) -> Iterator[Fact]:
    return efa_completion(found["rest"])


def _registration(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("register", "fi_mr_regattr", found.string)


_LINES = (
    Line(
        gate=_GATE, marker=b"NET/OFI Selected ", pattern=r"[pP]rovider is (?P<provider>\w++)", read=_provider
    ),
    Line(gate=_GATE, marker=b"No eligible providers were found", read=tells(Clue("no-device"))),
    Line(
        gate=_GATE, marker=b" completed with error. ", pattern=r"with error\. (?P<rest>.*)", read=_completion
    ),
    Line(
        gate=_GATE, marker=b"Unable to insert remote address", read=tells(_NO_ADDRESS, Clue("never-answered"))
    ),
    Line(gate=_GATE, marker=b"Unable to register memory", read=_registration),
    Line(gate=_GATE, marker=b"Could not register memory on ", read=_registration),
)

LOG = LogFormat(lines=_LINES, origin=nccl_style_origin("NCCL"), switch="NCCL_DEBUG=INFO")
