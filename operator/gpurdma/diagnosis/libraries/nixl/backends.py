"""NIXL 1.4 moves no byte itself: its backend does, with that library's variables."""

from collections.abc import Iterator

from gpurdma.diagnosis.libraries.process import Process
from gpurdma.diagnosis.libraries.row import HOST_NAMES, Row
from gpurdma.diagnosis.libraries.rules import port_names
from gpurdma.diagnosis.libraries.wiring import Wiring, all_ports


def runs_on(process: Process) -> list[str]:
    """Name the library of its backend. That is UCX, unless the engine asks for the other."""
    asked = " ".join([*process.command, process.env.get("SGLANG_DISAGGREGATION_NIXL_BACKEND") or ""])
    return ["libfabric"] if "LIBFABRIC" in asked else ["ucx"]


def device_map(wired: Wiring) -> Iterator[Row]:
    """Give the list of rails, for its UCX backend."""
    message = f"This keeps its UCX backend to the NICs that have passed with a GPU. But {HOST_NAMES}."
    yield Row("nixl", "all", "", message, {"UCX_NET_DEVICES": port_names(all_ports(wired))}, needs=HOST_NAMES)
