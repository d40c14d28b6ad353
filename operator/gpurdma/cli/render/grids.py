"""What a report shows, as plain rows that the terminal and Markdown both lay out."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.model.base import format_time
from gpurdma.model.observations import Attempt, Gpu, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import printable
from gpurdma.model.vocabulary import ROUTES, Route

_MARKS = {Outcome.FAIL: "x", Outcome.UNKNOWN: "?", Outcome.REGISTERED: "r"}
_PASS_MARKS: dict[Route, str] = {"dmabuf": "D", "peermem": "P"}
_WORDS = {Outcome.FAIL: "fails", Outcome.UNKNOWN: "unknown", Outcome.REGISTERED: "registers"}


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


def _grid(header: list[str], rows: Iterable[Iterable[object]]) -> Grid:
    return Grid(header, [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows])


def facts(status: Status) -> list[str]:
    """The lines under the heading."""
    host, lines = status.host, []
    if status.last_probe_time and status.gpus:
        result = [f"{status.gpus_capable or 0} of {len(status.gpus)} GPUs pass"]
        result += [f"evidence: {status.evidence}"] if status.evidence else []
        result += [f"farthest rail: {status.distance}"] if status.distance else []
        lines.append(", ".join(result))
    drivers = sorted(
        {
            f"{gpu.vendor or 'GPU'} {gpu.driver}" + (f" ({gpu.kernel_module})" if gpu.kernel_module else "")
            for gpu in status.gpus or ()
            if gpu.driver
        }
    )
    software = [f"kernel {host.kernel}"] if host.kernel else []
    software += drivers + ([f"rdma-core {host.rdma_core}"] if host.rdma_core else [])
    lines += [", ".join(software)] if software else []
    lines += [f"probed {format_time(status.last_probe_time)}"] if status.last_probe_time else []
    return [printable(line) for line in lines]


def outcome_word(outcome: Outcome) -> str:
    return _WORDS.get(outcome, "passes")


def _result(attempt: Attempt | None) -> str | None:
    return attempt.result if attempt else None


def gpus(machine: Machine) -> Grid:
    def route(gpu: Gpu, name: Route) -> str:
        return outcome_word(machine.gpu_outcome(gpu, name))

    def bar1(gpu: Gpu) -> str | None:
        size = gpu.bar1_mib
        return None if size is None else f"{size >> 10} GiB" if size % 1024 == 0 else f"{size} MiB"

    rows = [[f"GPU{index}", gpu.pci, gpu.name or gpu.vendor] for index, gpu in enumerate(machine.gpus)]
    if any(gpu.export for gpu in machine.gpus):
        header = ["EXPORT", "DMA-BUF", "PEERMEM"]
        more = [[_result(gpu.export), *(route(gpu, name) for name in ROUTES)] for gpu in machine.gpus]
    else:
        header = ["NUMA", "BAR1"]
        more = [[None if gpu.numa is None else str(gpu.numa), bar1(gpu)] for gpu in machine.gpus]
    return _grid(["GPU", "PCI", "NAME", *header], (a + b for a, b in zip(rows, more, strict=True)))


def nics(machine: Machine) -> Grid:
    def state(nic: Nic) -> str | None:
        states = {"left out": nic.excluded, "hidden": nic.hidden, "flapping": nic.flapping, "down": nic.down}
        return next((word for word, holds in states.items() if holds), "active" if nic.active else None)

    def link(nic: Nic) -> str | None:
        return "software" if nic.software else "EFA" if nic.driver == "efa" else nic.link_layer

    tested = any(nic.control for nic in machine.nics.values())
    return _grid(
        ["NIC", "PCI", "LINK", "Gb/s", "PORT", "IOMMU", "CONTROL" if tested else "NUMA"],
        (
            [
                nic.name,
                nic.pci,
                link(nic),
                None if nic.gbps is None else f"{nic.gbps:g}",
                state(nic),
                nic.iommu,
                _result(nic.control) if tested else nic.numa,
            ]
            for nic in machine.nics.values()
        ),
    )


def _cell(machine: Machine, gpu: Gpu, pair: Pair | None, *, rail: bool) -> str:
    if pair is None:
        return "."
    tested = pair.dmabuf or pair.peermem or (rail and machine.nic(pair).down)
    marks = "".join(
        _MARKS.get(machine.pair_grounds(gpu, pair, route).outcome, _PASS_MARKS[route])
        for route in ROUTES
        if tested
    )
    return (pair.distance or "-") + ("*" if rail else ":" if marks else "") + marks


def matrix(machine: Machine, untested: Iterable[Pair] = ()) -> Grid:
    """A row for each NIC, since there are more of those. `untested` fills in pairs that the report left out."""
    others = {(pair.gpu, pair.nic): pair for pair in untested}
    rails = {pci: {pair.nic for pair in pairs} for pci, pairs in machine.rails.items()}

    def row(name: str) -> list[str]:
        pairs = (
            (gpu, machine.pairs[gpu.pci].get(name) or others.get((gpu.pci, name))) for gpu in machine.gpus
        )
        return [name, *(_cell(machine, gpu, pair, rail=name in rails[gpu.pci]) for gpu, pair in pairs)]

    return _grid(["", *(f"GPU{index}" for index in range(len(machine.gpus)))], map(row, machine.nics))


def legend(machine: Machine) -> str:
    text = "PIX one switch, PXB several, PHB one host bridge, NODE one CPU, SYS between CPUs. * marks a rail."
    if any(gpu.export for gpu in machine.gpus):
        text += " Then dma-buf and peer memory: D or P passes, r only registers, x fails, ? not tested."
    return text
