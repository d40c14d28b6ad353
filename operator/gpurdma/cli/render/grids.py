"""What a report shows, as plain rows that the terminal and Markdown both lay out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpurdma.diagnosis.bandwidth import rates
from gpurdma.diagnosis.outcomes import Machine, Outcome, gpu_grounds
from gpurdma.fleet.waiting import waiting_gpus
from gpurdma.model.base import format_time
from gpurdma.model.conclusions import Finding
from gpurdma.model.observations import Attempt, Gpu, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import printable
from gpurdma.model.vocabulary import ROUTES, Route

_MARKS = {Outcome.FAIL: "x", Outcome.UNKNOWN: "?", Outcome.REGISTERED: "r"}
_PASS_MARKS: dict[Route, str] = {"dmabuf": "D", "peermem": "P"}
_WORDS = {Outcome.FAIL: "fails", Outcome.UNKNOWN: "unknown", Outcome.REGISTERED: "registers"}
_BAR = 4


@dataclass(frozen=True)
class Grid:
    """A table's cells, as text that is safe to print."""

    header: list[str]
    rows: list[list[str]]


def _grid(header: list[str], rows: Iterable[Iterable[object]]) -> Grid:
    return Grid(header, [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows])


def _known_columns(header: list[str], rows: Sequence[Sequence[object]]) -> Grid:
    """Without the columns that say nothing, and without rows if that leaves the names alone."""
    kept = [index for index in range(len(header)) if any(row[index] is not None for row in rows)]
    return _grid([header[i] for i in kept], ([row[i] for i in kept] for row in rows if len(kept) > 1))


def health(status: Status) -> str | None:
    """None for a node that is neither, such as one built without RDMA."""
    if status.healthy is None:
        return None
    faults = ", ".join(dict.fromkeys(finding.code for finding in status.findings if finding.fault))
    return "healthy" if status.healthy else f"unhealthy: {faults or status.reason}"


def facts(status: Status) -> list[str]:
    """The lines under the heading."""
    host, lines = status.host, []
    if status.gpus and status.nics == []:
        lines.append("There is no RDMA NIC, so no transfer was tried.")
    elif status.last_probe_time and status.gpus and status.gpus_capable is not None:
        result = [f"{status.gpus_capable} of {len(status.gpus)} GPUs pass"]
        result += [f"evidence: {status.evidence}"] if status.evidence else []
        result += [f"farthest rail: {status.distance}"] if status.distance else []
        lines.append(", ".join(result))
    lines += [f"waiting for a test: {group.describe()}" for group in waiting_gpus("", status.to_json())]
    if host.kubelet_asked is False and status.gpus:
        lines.append("There is no kubelet's socket, so only the driver was asked which GPUs are in use.")
    drivers = sorted(
        {
            f"{gpu.vendor or 'GPU'} {gpu.driver}" + (f" ({gpu.kernel_module})" if gpu.kernel_module else "")
            for gpu in status.known_gpus
            if gpu.driver
        }
    )
    software = [f"kernel {host.kernel}"] if host.kernel else []
    software += drivers + ([f"rdma-core {host.rdma_core}"] if host.rdma_core else [])
    lines += [", ".join(software)] if software else []
    if status.expect and (expected := status.expect.to_json()):
        lines.append("expected: " + ", ".join(f"{key}={value}" for key, value in expected.items()))
    lines += [f"ignored: {', '.join(status.ignored_findings)}"] if status.ignored_findings else []
    lines += [f"probed {format_time(status.last_probe_time)}"] if status.last_probe_time else []
    return [printable(line) for line in lines]


def finding_title(finding: Finding) -> str:
    return f"{finding.severity}: {finding.code}" + (" (a fault)" if finding.fault else "")


def outcome_word(outcome: Outcome) -> str:
    return _WORDS.get(outcome, "passes")


def _result(attempt: Attempt | None) -> str | None:
    return attempt.result if attempt else None


def devices(machine: Machine) -> list[Grid]:
    """The GPUs and NICs with their results, then with what a vendor will ask for."""
    gpus = [[f"GPU{index}", gpu.uuid, gpu.serial] for index, gpu in enumerate(machine.gpus)]
    nics = [[nic.name, nic.device_id, nic.guid, nic.firmware, nic.mtu] for nic in machine.nics.values()]
    grids = [_gpus(machine), _nics(machine), _known_columns(["GPU", "UUID", "SERIAL"], gpus)]
    grids.append(_known_columns(["NIC", "DEVICE", "GUID", "FIRMWARE", "MTU"], nics))
    return [grid for grid in grids if grid.rows]


def _gpus(machine: Machine) -> Grid:
    def route(gpu: Gpu, name: Route) -> str:
        attempts = (pair.attempt(name) for pair in machine.pairs[gpu.pci].values())
        tried = any(attempt and attempt.result != "skipped" for attempt in attempts)
        own = gpu_grounds(gpu, name)
        if tried or (own and own.outcome is Outcome.FAIL):
            return outcome_word(machine.gpu_outcome(gpu, name))
        return "not tried"

    def bar1(gpu: Gpu) -> str | None:
        size = gpu.bar1_mib
        return None if size is None else f"{size >> 10} GiB" if size % 1024 == 0 else f"{size} MiB"

    rows = [[f"GPU{index}", gpu.pci, gpu.name or gpu.vendor] for index, gpu in enumerate(machine.gpus)]
    if any(gpu.export for gpu in machine.gpus):
        header = ["EXPORT", "DMA-BUF", "PEERMEM", "PATH"]
        more = [
            [_result(gpu.export), *(route(gpu, name) for name in ROUTES), gpu.path] for gpu in machine.gpus
        ]
    else:
        header = ["NUMA", "BAR1"]
        more = [[None if gpu.numa is None else str(gpu.numa), bar1(gpu)] for gpu in machine.gpus]
    return _grid(["GPU", "PCI", "NAME", *header], (a + b for a, b in zip(rows, more, strict=True)))


def _nics(machine: Machine) -> Grid:
    def state(nic: Nic) -> str | None:
        states = {"left out": nic.excluded, "hidden": nic.hidden, "flapping": nic.flapping, "down": nic.down}
        states |= {"switched off": nic.admin_down, "unreadable": bool(nic.port_error)}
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


def _rate(pair: Pair | None) -> str:
    """The slower direction's rate, and a bar that is full at the expected one."""
    if not (pair and pair.bandwidth and (timed := rates(pair))):
        return ""
    rate, expected = min(timed.values()), pair.bandwidth.expected_gbps
    bar = ("=" * round(_BAR * max(0, min(1, rate / expected)))).ljust(_BAR, ".") if expected else ""
    return f"{rate:.{0 if rate >= 10 else 1}f} {bar}".rstrip()


def matrix(machine: Machine, untested: Iterable[Pair] = (), *, stacked: bool = False) -> Grid:
    """A row for each NIC, since there are more of those. `untested` fills in pairs that the report left out.

    With `stacked`, a NIC's rates get a line of their own, so that eight GPUs still fit a terminal.
    """
    others = {(pair.gpu, pair.nic): pair for pair in untested}
    rails = {pci: {pair.nic for pair in pairs} for pci, pairs in machine.rails.items()}

    rows = []
    for name in machine.nics:
        pairs = [
            (gpu, machine.pairs[gpu.pci].get(name) or others.get((gpu.pci, name))) for gpu in machine.gpus
        ]
        cells = [_cell(machine, gpu, pair, rail=name in rails[gpu.pci]) for gpu, pair in pairs]
        bars = [_rate(pair) for _, pair in pairs]
        if stacked and any(bars):
            rows += [[name, *cells], ["", *bars]]
        else:
            rows.append([name, *(f"{cell} {rate}".rstrip() for cell, rate in zip(cells, bars, strict=True))])
    return _grid(["", *(f"GPU{index}" for index in range(len(machine.gpus)))], rows)


def legend(machine: Machine) -> str:
    text = "PIX one switch, PXB several, PHB one host bridge, NODE one CPU, SYS between CPUs. * marks a rail."
    if any(gpu.export for gpu in machine.gpus):
        text += " Then dma-buf and peer memory: D or P passes, r only registers, x fails, ? not tested."
    if any(map(_rate, machine.observed.known_pairs)):
        text += f" Rates are Gb/s in the slower direction, and {'=' * _BAR} is the expected rate."
    return text
