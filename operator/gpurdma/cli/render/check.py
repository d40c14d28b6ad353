"""Draws a check's result: for a terminal, for a ticket and for a CI system."""

from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from rich.console import Console
from rich.text import Text

from gpurdma.check.causes import NOT_TESTED
from gpurdma.check.submitting import Devices
from gpurdma.cli.render import markdown, terminal
from gpurdma.cli.render.grids import Grid
from gpurdma.cli.render.terminal import wrapped
from gpurdma.model.base import format_time
from gpurdma.model.check import (
    PASSED,
    UNDECIDED,
    Check,
    CheckFinding,
    CheckStatus,
    NodeResult,
    RailRecord,
    RailResult,
)
from gpurdma.model.text import printable

_STYLES = {
    "Passed": "green",
    "Failed": "bold red",
    "Incomplete": "yellow",
    "Untested": "yellow",
    UNDECIDED: "yellow",
}
_BLAMELESS_MARKS = {PASSED: ("ok", "green"), NOT_TESTED.code: ("-", "yellow"), UNDECIDED: ("?", "yellow")}
_AT_FAULT = ("X", "bold red")
_IDENTITY = ("PCI", "GUID", "Firmware", "GPU", "GPU serial")
_JUNIT_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error"}
_MOST_PASSED_ROWS = 32
_SHORTENED = "Some detail was left out, to keep the check's object small."
_FROM_THE_PRESENT = (
    "A blamed rail is shown as it was during the check, and any other as its node reports it today."
)
_NOT_STORED = "The check did not store this rail's parts. Those that its node reports today may be new ones."


def print_terminal(check: Check, status: CheckStatus) -> None:
    screen = terminal.console()
    terminal.show(screen, _terminal_lines(screen, check, status))


def _terminal_lines(screen: Console, check: Check, status: CheckStatus) -> Iterator[Text]:
    lead = f"{check.name}: {status.phase}. "
    yield from wrapped(screen, status.message, lead=lead, lead_style=_STYLES[status.phase])
    yield from wrapped(screen, _settings(check, status))
    others = [result for result in status.results if result.result != PASSED]
    passed = len(status.results) - len(others)
    shown = others if passed > _MOST_PASSED_ROWS else status.results
    if shown:
        yield from _node_table(screen, shown)
    if any(result.rails for result in shown):
        passing = "Gb/s, the slower way" if check.spec.mode == "bandwidth" else "ok passed"
        yield from wrapped(
            screen, f"Rails by place: {passing}; X at fault; ? undecided; - not tested.", style="dim"
        )
    if passed > _MOST_PASSED_ROWS:
        yield from wrapped(
            screen, f"The {passed:,} nodes that passed are listed by -o markdown.", style="dim"
        )
    yield from terminal.findings(screen, status.findings)
    if status.shortened:
        yield Text()
        yield Text(_SHORTENED)


def _settings(check: Check, status: CheckStatus) -> str:
    spec = check.spec
    parts = [f"Mode {spec.mode}", f"traffic class {spec.traffic_class}"]
    if spec.service_level:
        parts.append(f"service level {spec.service_level}")
    if spec.cross_rails:
        parts.append("across rails")
    if spec.expect and (expected := spec.expect.to_json()):
        parts.append("expecting " + ",".join(f"{key}={value}" for key, value in expected.items()))
    if status.completion_time:
        parts.append(f"ended {format_time(status.completion_time)}")
    return ", ".join(parts) + "."


def _node_table(screen: Console, results: list[NodeResult]) -> Iterator[Text]:
    """Draw a row for each node, and a column for each rail. Only one space parts the columns, so that many fit."""
    names = _column("NODE", [Text(f"{printable(result.name)} ") for result in results])
    outcomes = _column(
        "RESULT", [Text(f"{result.outcome:8} ", _STYLES[result.outcome]) for result in results]
    )
    rails = []
    for place in range(max(len(result.known_rails) for result in results)):
        column = _column(f" r{place}", [_rail_cell(result, place) for result in results])
        column.justify = "right"
        rails.append(column)
    return terminal.in_blocks(screen, [names, outcomes], rails, gap=1)


def _column(title: str, cells: list[Text]) -> Text:
    return Text("\n").join([Text(title, "bold"), *cells])


def _rail_cell(result: NodeResult, place: int) -> Text:
    if place >= len(result.known_rails):
        return Text()
    rail = result.known_rails[place]
    mark, style = _AT_FAULT if _is_blamed(rail) else _BLAMELESS_MARKS[rail.result]
    if rail.gbps is None:
        return Text(mark, style)
    if rail.result == PASSED and not rail.own_fault:
        return Text(_rate(rail), style)
    return Text(_rate(rail) + mark, style)


def _rate(rail: RailResult) -> str:
    return "" if rail.gbps is None else f"{rail.gbps:g}"


def _is_blamed(rail: RailResult) -> bool:
    """Say whether a rail's links, or its node's own report, hold a fault against it."""
    return rail.result not in _BLAMELESS_MARKS or rail.own_fault is not None


def _result_in_words(rail: RailResult) -> str:
    if rail.own_fault in (None, rail.result):
        return rail.result
    return f"{rail.result}, {'but' if rail.result == PASSED else 'and'} {rail.own_fault}"


def _counters(counts: Mapping[str, int] | None) -> str:
    return ", ".join(f"{name}={count}" for name, count in (counts or {}).items())


def _facts(record: RailRecord | None) -> dict[str, str]:
    """Give what a vendor asks for of a rail, by its title. What is not known is left out."""
    if record is None:
        return {}
    facts = {
        "Chassis serial": record.chassis_serial,
        "Slot": record.slot,
        "PCI": record.pci,
        "GUID": record.guid,
        "NIC serial": record.serial,
        "Part number": record.part_number,
        "Firmware": record.firmware,
        "NIC driver": record.driver,
        "Port Gb/s": record.port_gbps and f"{record.port_gbps:g}",
        "GPU": ", ".join(record.gpus),
        "GPU serial": ", ".join(record.gpu_serials),
        "GPU driver": record.gpu_driver,
        "Kernel": record.kernel,
        "rdma-core": record.rdma_core,
        "Least sound Gb/s": record.least_gbps and f"{record.least_gbps:g}",
        "Error counters before the check": _counters(record.error_counters),
    }
    if record.link_errors_to_fail:
        grown = _counters(record.link_errors) or "none seen"
        facts["Link errors during a stream"] = f"{grown}; {record.link_errors_to_fail} in all fail"
    if record.resent_ppm_to_fail:
        resent = record.resent_ppm or "none seen"
        facts["Retransmissions in a million packets"] = f"{resent}; {record.resent_ppm_to_fail} or more fail"
    return {title: fact for title, fact in facts.items() if fact}


def _facts_of(node: NodeResult, rail: RailResult, devices: Devices) -> dict[str, str]:
    """Give a rail's facts. Those of a blamed rail never come from the present, as its part may have been swapped."""
    return _facts(rail.record if _is_blamed(rail) else devices.get((node.name, rail.nic)))


def as_markdown(check: Check, status: CheckStatus, devices: Devices) -> str:
    blocks = [
        f"## {markdown.escaped(check.name)}: {status.phase}",
        markdown.with_commands(f"{status.message} {_settings(check, status)}"),
        *markdown.findings(status.findings),
        *_blamed_rails(status),
    ]
    if nodes := [[result.name, result.outcome, result.reason or "-"] for result in status.results]:
        blocks.append("### Nodes")
        blocks.append(markdown.table(Grid(["Node", "Result", "Reason"], nodes)))
    rails = []
    for node in status.results:
        for rail in node.known_rails:
            facts = _facts_of(node, rail, devices)
            identity = [facts.get(title, "-") for title in _IDENTITY]
            rails.append([node.name, rail.nic, _result_in_words(rail), _rate(rail) or "-", *identity])
    if rails:
        blocks.append("### Rails")
        blocks.append(_FROM_THE_PRESENT)
        blocks.append(markdown.table(Grid(["Node", "NIC", "Result", "Gb/s", *_IDENTITY], rails)))
    if status.shortened:
        blocks.append(_SHORTENED)
    return markdown.document(blocks)


def _blamed_rails(status: CheckStatus) -> Iterator[str]:
    """Yield the blocks that tell a vendor of each blamed rail."""
    for node in status.results:
        for rail in filter(_is_blamed, node.known_rails):
            yield "### " + markdown.escaped(f"{rail.nic} of {node.name}: {_result_in_words(rail)}")
            rows = [[title, fact] for title, fact in _facts(rail.record).items()]
            yield markdown.table(Grid(["During the check", "Value"], rows)) if rows else _NOT_STORED


def as_junit(check: Check, status: CheckStatus, devices: Devices) -> str:
    """Write a suite for the whole check, and then one for each node."""
    root = ElementTree.Element("testsuites", name=printable(check.name))
    whole = _add_element(root, "testsuite", name=check.name)
    _add_case(whole, "all nodes and links", status.phase, status.findings, failed=status.phase == "Failed")
    for node in status.results:
        causes = [finding for finding in status.findings if node.name in finding.nodes]
        _add_node_suite(root, node, causes, devices)
    for holder in (root, *root):
        for attribute, tag in _JUNIT_COUNTS.items():
            holder.set(attribute, str(len(list(holder.iter(tag)))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode()


def _add_node_suite(
    root: ElementTree.Element, node: NodeResult, causes: list[CheckFinding], devices: Devices
) -> None:
    """Add a suite with a case for the node, and one for each of its rails."""
    suite = _add_element(root, "testsuite", name=node.name)
    _add_case(suite, "node", node.reason or node.result, causes, failed=node.result == "Failed")
    for rail in node.known_rails:
        own = [cause for cause in causes if rail.nic in cause.devices or not cause.devices]
        code = rail.own_fault if rail.own_fault and rail.result in _BLAMELESS_MARKS else rail.result
        case = _add_case(suite, rail.nic, code, own, failed=_is_blamed(rail))
        facts = {"Gb/s": _rate(rail), **_facts_of(node, rail, devices)}
        if _is_blamed(rail) and rail.record is None:
            facts["Note"] = _NOT_STORED
        output = _add_element(case, "system-out")
        output.text = "\n".join(printable(f"{title}: {fact}") for title, fact in facts.items() if fact)


def _add_case(
    suite: ElementTree.Element, name: str, code: str, causes: list[CheckFinding], *, failed: bool
) -> ElementTree.Element:
    """Add a test case. What was not tested is an error, since a CI system takes a skipped test for a pass."""
    case = _add_element(suite, "testcase", classname=suite.attrib["name"], name=name)
    if code != PASSED:
        message = causes[0].message if causes else code
        problem = _add_element(case, "failure" if failed else "error", type=code, message=message)
        problem.text = "\n".join(printable(f"{one.code}: {one.message} Fix: {one.fix}") for one in causes)
    return case


def _add_element(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    """Add an element with printable attributes. XML cannot hold control characters, even escaped."""
    return ElementTree.SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
