"""Chooses what a report shows, as plain lines and rows that the terminal and Markdown both lay out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpurdma.diagnosis.bandwidth import rates
from gpurdma.diagnosis.outcomes import Machine, Outcome, gpu_grounds
from gpurdma.fleet.waiting import waiting_gpus
from gpurdma.model.base import format_time
from gpurdma.model.conclusions import Finding
from gpurdma.model.observations import Attempt, Gpu, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import counted, listed, printable
from gpurdma.model.vocabulary import ROUTES, Route

_MARKS = {Outcome.FAIL: "x", Outcome.UNKNOWN: "?", Outcome.REGISTERED: "r"}
_PASS_MARKS: dict[Route, str] = {"dmabuf": "D", "peermem": "P"}
_WORDS = {Outcome.FAIL: "fails", Outcome.UNKNOWN: "unknown", Outcome.REGISTERED: "registers"}
_FULL_BAR = "===="
_LAST_ENTRIES = 8


@dataclass(frozen=True)
class Grid:
    """A table's cells, as text that is safe to print."""

    header: list[str]
    rows: list[list[str]]


def finding_title(finding: Finding) -> str:
    title = f"{finding.severity}: {finding.code}"
    if not finding.fault:
        return title
    return f"{title} (a fault since {format_time(finding.since)})" if finding.since else f"{title} (a fault)"


def named_in(finding: Finding) -> dict[str, list[str]]:
    """Give the nodes, the devices and the pods that a finding names, each under its title."""
    names = {
        "Nodes": getattr(finding, "nodes", []),
        "Devices": finding.devices,
        "Pods": getattr(finding, "pods", []),
    }
    return {title: named for title, named in names.items() if named}


def outcome_word(outcome: Outcome) -> str:
    return _WORDS.get(outcome, "passes")


def health(status: Status) -> str | None:
    """Say whether the node is healthy. One that was built without RDMA is neither, and gives None."""
    if status.healthy is None:
        return None
    if status.healthy:
        return "healthy"
    faults = ", ".join(dict.fromkeys(finding.code for finding in status.findings if finding.fault))
    return f"unhealthy: {faults or status.reason}"


def facts(status: Status) -> list[str]:
    """Give the lines under the heading."""
    return [printable(line) for line in _facts(status)]


def _facts(status: Status) -> Iterator[str]:
    if status.gpus and status.nics == []:
        yield "There is no RDMA NIC, so no transfer was tried."
    elif status.last_probe_time and status.gpus and status.gpus_capable is not None:
        yield ", ".join(_probe_result(status))
    for group in waiting_gpus("", status.to_json()):
        yield f"waiting for a test: {group.describe()}"
    if status.host.kubelet_asked is False and status.gpus:
        yield "There is no kubelet's socket, so only the driver was asked which GPUs are in use."
    if software := ", ".join(_software(status)):
        yield software
    if status.expect and (expected := status.expect.to_json()):
        yield "expected: " + ", ".join(f"{key}={value}" for key, value in expected.items())
    if status.ignored_findings:
        yield f"ignored: {', '.join(status.ignored_findings)}"
    if status.last_probe_time:
        yield f"probed {format_time(status.last_probe_time)}"
    if passes := "; ".join(_link_passes(status)):
        yield passes


def _link_passes(status: Status) -> Iterator[str]:
    """Say since when every rail has passed with another node, and which never have."""
    rails = status.baseline.rails if status.baseline else []
    passed = [rail.last_passed for rail in rails if rail.last_passed]
    never = [rail.nic for rail in rails if not rail.last_passed]
    if passed:
        when = format_time(min(passed)) if len(set(passed)) == 1 else f"{format_time(min(passed))} or later"
        yield f"{counted(len(passed), 'rail')} last passed with another node at {when}"
    if never:
        yield f"{listed(never)} never did" if passed else "no rail has passed with another node yet"


def with_repeats(message: str, count: int, start: datetime, end: datetime) -> str:
    """Add to an entry's message how often it happened, and until when."""
    if count <= 1:
        return message
    return (
        f"{message} ({count:,} times, until {format_time(end)})"
        if end > start
        else f"{message} ({count:,} times)"
    )


def history_title(status: Status) -> str:
    older = len(status.history or ()) - _LAST_ENTRIES
    return f"history (`kubectl gpurdma history` has {older} more)" if older > 0 else "history"


def last_entries(status: Status) -> list[tuple[str, str]]:
    """Give the time and the text of each of the history's last entries. One that is still repeating counts as late."""
    latest = sorted(status.history or (), key=lambda entry: entry.end)[-_LAST_ENTRIES:]
    lines = []
    for entry in sorted(latest, key=lambda entry: entry.time):
        subject = f"{entry.kind} {entry.device}" if entry.device else entry.kind
        message = with_repeats(entry.message, entry.count or 1, entry.time, entry.end)
        lines.append((format_time(entry.time), f"{subject}: {message}"))
    return lines


def _probe_result(status: Status) -> Iterator[str]:
    yield f"{status.gpus_capable} of {len(status.known_gpus)} GPUs pass"
    if status.evidence:
        yield f"evidence: {status.evidence}"
    if status.distance:
        yield f"farthest rail: {status.distance}"


def _software(status: Status) -> Iterator[str]:
    if status.host.kernel:
        yield f"kernel {status.host.kernel}"
    yield from sorted({_driver(gpu) for gpu in status.known_gpus if gpu.driver})
    if status.host.rdma_core:
        yield f"rdma-core {status.host.rdma_core}"


def _driver(gpu: Gpu) -> str:
    driver = f"{gpu.vendor or 'GPU'} {gpu.driver}"
    return f"{driver} ({gpu.kernel_module})" if gpu.kernel_module else driver


def devices(machine: Machine) -> list[Grid]:
    """Give the GPUs and NICs with their results, and then with what a vendor will ask for."""
    gpus = [[f"GPU{index}", gpu.uuid, gpu.serial] for index, gpu in enumerate(machine.gpus)]
    nics = [[nic.name, nic.device_id, nic.guid, nic.firmware, nic.mtu] for nic in machine.nics.values()]
    grids = [
        _gpus(machine),
        _nics(machine),
        _known_columns(["GPU", "UUID", "SERIAL"], gpus),
        _known_columns(["NIC", "DEVICE", "GUID", "FIRMWARE", "MTU"], nics),
    ]
    return [grid for grid in grids if grid.rows]


def _grid(header: list[str], rows: Iterable[Iterable[object]]) -> Grid:
    return Grid(header, [[_cell_text(cell) for cell in row] for row in rows])


def _cell_text(value: object) -> str:
    return "-" if value is None else printable(str(value))


def _known_columns(header: list[str], rows: Sequence[Sequence[object]]) -> Grid:
    """Make a grid without the columns that say nothing. It has no rows if that leaves the names alone."""
    kept = [index for index in range(len(header)) if any(row[index] is not None for row in rows)]
    if len(kept) <= 1:
        return Grid(header, [])
    return _grid([header[index] for index in kept], ([row[index] for index in kept] for row in rows))


def _gpus(machine: Machine) -> Grid:
    """List the GPUs with their results, or with their places where none was tested."""
    tested = any(gpu.export for gpu in machine.gpus)
    header = ["GPU", "PCI", "NAME"]
    header += ["EXPORT", "DMA-BUF", "PEERMEM", "PATH"] if tested else ["NUMA", "BAR1"]
    rows = []
    for index, gpu in enumerate(machine.gpus):
        row: list[object] = [f"GPU{index}", gpu.pci, gpu.name or gpu.vendor]
        if tested:
            routes = [_route_word(machine, gpu, route) for route in ROUTES]
            row += [_result(gpu.export), *routes, gpu.path]
        else:
            row += [gpu.numa, _size(gpu.bar1_mib)]
        rows.append(row)
    return _grid(header, rows)


def _result(attempt: Attempt | None) -> str | None:
    return attempt.result if attempt else None


def _route_word(machine: Machine, gpu: Gpu, route: Route) -> str:
    attempts = (pair.attempt(route) for pair in machine.pairs[gpu.pci].values())
    tried = any(attempt and attempt.result != "skipped" for attempt in attempts)
    own = gpu_grounds(gpu, route)
    if tried or (own and own.outcome is Outcome.FAIL):
        return outcome_word(machine.gpu_outcome(gpu, route))
    return "not tried"


def _size(mib: int | None) -> str | None:
    if mib is None:
        return None
    return f"{mib >> 10} GiB" if mib % 1024 == 0 else f"{mib} MiB"


def _nics(machine: Machine) -> Grid:
    """List the NICs with their controls, or with their NUMA nodes where none was tested."""
    tested = any(nic.control for nic in machine.nics.values())
    header = ["NIC", "PCI", "LINK", "Gb/s", "PORT", "IOMMU", "CONTROL" if tested else "NUMA"]
    rows = []
    for nic in machine.nics.values():
        gbps = None if nic.gbps is None else f"{nic.gbps:g}"
        last = _result(nic.control) if tested else nic.numa
        rows.append([nic.name, nic.pci, _link(nic), gbps, _port_state(nic), nic.iommu, last])
    return _grid(header, rows)


def _link(nic: Nic) -> str | None:
    if nic.software:
        return "software"
    return "EFA" if nic.driver == "efa" else nic.link_layer


def _port_state(nic: Nic) -> str | None:
    """Give the first word that holds for the port."""
    states = {
        "left out": nic.excluded,
        "hidden": nic.hidden,
        "flapping": nic.flapping,
        "down": nic.down,
        "switched off": nic.admin_down,
        "unreadable": bool(nic.port_error),
        "active": nic.active,
    }
    return next((word for word, holds in states.items() if holds), None)


def matrix(machine: Machine, untested: Iterable[Pair] = (), *, stacked: bool = False) -> Grid:
    """Cross the GPUs with the NICs. There are more NICs, so those get the rows.

    `untested` fills in pairs that the report left out. With `stacked`, a NIC's rates get a row of their own, so that
    eight GPUs still fit a terminal.
    """
    left_out = {(pair.gpu, pair.nic): pair for pair in untested}
    rails = {pci: {pair.nic for pair in pairs} for pci, pairs in machine.rails.items()}
    rows = []
    for nic in machine.nics:
        cells = []
        bars = []
        for gpu in machine.gpus:
            pair = machine.pairs[gpu.pci].get(nic) or left_out.get((gpu.pci, nic))
            cells.append(_pair_cell(machine, gpu, pair, is_rail=nic in rails[gpu.pci]))
            bars.append(_rate_bar(pair))
        if stacked and any(bars):
            rows.append([nic, *cells])
            rows.append(["", *bars])
        else:
            rows.append([nic, *(f"{cell} {bar}".rstrip() for cell, bar in zip(cells, bars, strict=True))])
    return _grid(["", *(f"GPU{index}" for index in range(len(machine.gpus)))], rows)


def _pair_cell(machine: Machine, gpu: Gpu, pair: Pair | None, *, is_rail: bool) -> str:
    """Write a pair's distance and a mark for each route, as in PIX*DP. The legend explains them."""
    if pair is None:
        return "."
    distance = pair.distance or "-"
    has_result = pair.dmabuf or pair.peermem or (is_rail and machine.nic(pair).down)
    if not has_result:
        return f"{distance}*" if is_rail else distance
    marks = ""
    for route in ROUTES:
        outcome = machine.pair_grounds(gpu, pair, route).outcome
        marks += _MARKS.get(outcome, _PASS_MARKS[route])
    return f"{distance}*{marks}" if is_rail else f"{distance}:{marks}"


def _rate_bar(pair: Pair | None) -> str:
    """Write the slower direction's rate, and a bar that is full at the expected one."""
    if not (pair and pair.bandwidth and rates(pair)):
        return ""
    rate = min(rates(pair).values())
    figure = f"{rate:.0f}" if rate >= 10 else f"{rate:.1f}"
    if not pair.bandwidth.expected_gbps:
        return figure
    share = max(0, min(1, rate / pair.bandwidth.expected_gbps))
    filled = _FULL_BAR[: round(share * len(_FULL_BAR))]
    return f"{figure} {filled.ljust(len(_FULL_BAR), '.')}"


def legend(machine: Machine) -> str:
    """Explain as much of the matrix as this machine's has."""
    text = "PIX one switch, PXB several, PHB one host bridge, NODE one CPU, SYS between CPUs. * marks a rail."
    if any(gpu.export for gpu in machine.gpus):
        text += " Then dma-buf and peer memory: D or P passes, r only registers, x fails, ? not tested."
    if any(map(_rate_bar, machine.observed.known_pairs)):
        text += f" Rates are Gb/s in the slower direction, and {_FULL_BAR} is the expected rate."
    return text
