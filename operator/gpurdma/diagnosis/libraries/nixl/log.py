"""NIXL's own lines. What its transfers take is in the log of its backend, UCX or libfabric."""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.libfabric.log import efa_completion
from gpurdma.diagnosis.libraries.log_errors import failed_call
from gpurdma.diagnosis.libraries.log_facts import Clue, Fact, Failure
from gpurdma.diagnosis.libraries.log_format import SOURCE_FILE, Line, LogFormat, tells

_TAKEN_FOR_HOST = Failure(kind="register", message="a refusal of GPU memory, which UCX takes for the host's")
_NO_BACKEND = Failure(kind="register", message="a failure of registerMem in every backend")


def _registration(found: re.Match[str]) -> Iterator[Fact]:
    yield failed_call("register", "fi_mr_reg", found.string)


def _completion(found: re.Match[str]) -> Iterator[Fact]:
    return efa_completion(found.string)


_LINES = (
    Line(
        gate=SOURCE_FILE,
        marker=b"VRAM memory is detected as host by UCX",
        pattern="registration cannot proceed",
        read=tells(_TAKEN_FOR_HOST, Clue("no-gpu-support")),
    ),
    Line(
        gate=SOURCE_FILE, marker=b"UCX is likely not configured with CUDA", read=tells(Clue("no-gpu-support"))
    ),
    Line(gate=SOURCE_FILE, marker=b"but UCX CUDA support was not found", read=tells(Clue("no-gpu-support"))),
    Line(gate=SOURCE_FILE, marker=b"registration failed for the specified or all", read=tells(_NO_BACKEND)),
    Line(gate=SOURCE_FILE, marker=b"fi_mr_reg failed on rail ", read=_registration),
    Line(gate=SOURCE_FILE, marker=b"CQ read failed on rail ", read=_completion),
)

LOG = LogFormat(lines=_LINES, switch="UCX_LOG_LEVEL=info UCX_PROTO_INFO=y", mentions=(b"nixl",))
