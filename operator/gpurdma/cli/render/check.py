"""A check's result: for a terminal, for a ticket and for a CI system."""

from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from rich.text import Text

from gpurdma.check.blame import UNDECIDED
from gpurdma.check.causes import NOT_TESTED
from gpurdma.check.submitting import Hardware
from gpurdma.cli.render import markdown as md
from gpurdma.cli.render.fleet import hanging
from gpurdma.cli.render.grids import Grid, finding_title
from gpurdma.cli.render.terminal import console
from gpurdma.model.base import format_time
from gpurdma.model.check import PASSED, Check, CheckFinding, CheckStatus, NodeResult, RailResult
from gpurdma.model.text import printable

Devices = Mapping[tuple[str, str], Hardware]

_STYLES = {"Passed": "green", "Failed": "bold red", "Incomplete": "yellow", "Untested": "yellow"}
_MARKS = {PASSED: ("ok", "green"), NOT_TESTED.code: ("-", "yellow"), UNDECIDED: ("?", "yellow")}
_MOST_PASSED_ROWS = 32
_SHORTENED = "Some detail was left out, to keep the check's object small."


def _settings(check: Check, status: CheckStatus) -> str:
    spec = check.spec
    expected = ",".join(
        f"{key}={value}" for key, value in (spec.expect.to_json() if spec.expect else {}).items()
    )
    ended = f"ended {format_time(status.completion_time)}" if status.completion_time else ""
    parts = (
        f"Mode {spec.mode}",
        f"traffic class {spec.traffic_class}",
        expected and f"expecting {expected}",
        ended,
    )
    return ", ".join(filter(None, parts)) + "."


def _cell(rail: RailResult) -> tuple[str, str]:
    mark, style = _MARKS.get(rail.result, ("X", "bold red"))
    if rail.gbps is None:
        return mark, style
    return f"{rail.gbps:g}{'' if rail.result == PASSED else mark}", style


def _grid(results: list[NodeResult], width: int) -> Iterator[Text]:
    """One row a node, and one column a rail. Rails that do not fit go on in further lines."""
    names = max(
        len(printable(result.name)) for result in [NodeResult(name="NODE", result="Passed"), *results]
    )
    lead = names + len("  Untested ")
    size = 1 + max((len(_cell(rail)[0]) for result in results for rail in result.known_rails), default=0)
    size, columns = max(size, 4), max(len(result.known_rails) for result in results)
    step = max(1, (width - lead) // size)

    def rows(first: Text, cells: list[tuple[str, str]]) -> Iterator[Text]:
        for start in range(0, len(cells) or 1, step):
            line = Text(" " * lead) if start else first
            for text, style in cells[start : start + step]:
                line.append(text.rjust(size), style)
            line.rstrip()
            yield line

    yield from rows(
        Text(f"{'NODE':<{names}}  RESULT   ", "bold"), [(f"r{n}", "bold") for n in range(columns)]
    )
    for result in results:
        first = Text.assemble(
            f"{printable(result.name):<{names}}  ", (f"{result.result:<9}", _STYLES[result.result])
        )
        yield from rows(first, [_cell(rail) for rail in result.known_rails])


def print_terminal(check: Check, status: CheckStatus) -> None:
    screen = console()
    lines = [*hanging(screen, f"{check.name}: {status.phase}. ", status.message, "", _STYLES[status.phase])]
    lines += hanging(screen, "", _settings(check, status))
    passed = sum(result.result == PASSED for result in status.results)
    shown = [one for one in status.results if one.result != PASSED or passed <= _MOST_PASSED_ROWS]
    lines += [Text(), *_grid(shown, screen.width)] if shown else []
    if any(result.rails for result in shown):
        rate = "Gb/s, the slower way" if check.spec.mode == "bandwidth" else "ok passed"
        lines += hanging(screen, "", f"Rails by place: {rate}; X at fault; ? undecided; - not tested.", "dim")
    if passed > _MOST_PASSED_ROWS:
        lines += hanging(screen, "", f"The {passed:,} nodes that passed are listed by -o markdown.", "dim")
    for finding in status.findings:
        lines += [Text(), Text(finding_title(finding), "bold red" if finding.fault else "bold yellow")]
        lines += hanging(screen, "  ", finding.message)
        for title, names in (("Nodes", finding.nodes), ("Devices", finding.devices)):
            if any(name not in finding.message for name in names):
                lines += hanging(screen, f"  {title}: ", ", ".join(names))
        lines += hanging(screen, "  Fix: ", finding.fix)
    lines += [Text(), Text(_SHORTENED)] if status.shortened else []
    screen.print(Text("\n").join(lines), soft_wrap=True)


def _identity(devices: Devices, node: str, nic: str) -> dict[str, str | None]:
    found = devices.get((node, nic))
    gpus = found.gpus if found else []
    return {
        "PCI": found.nic.pci if found else None,
        "GUID": found.nic.guid if found else None,
        "Firmware": found.nic.firmware if found else None,
        "GPU": ", ".join(gpu.pci for gpu in gpus),
        "GPU serial": ", ".join(gpu.serial or gpu.uuid or "-" for gpu in gpus),
    }


def markdown(check: Check, status: CheckStatus, devices: Devices) -> str:
    blocks = [
        f"## {md.escaped(check.name)}: {status.phase}",
        md.escaped(f"{status.message} {_settings(check, status)}"),
    ]
    for finding in status.findings:
        blocks += [f"### {md.escaped(finding_title(finding))}", md.escaped(finding.message)]
        for title, names in (("Nodes", finding.nodes), ("Devices", finding.devices)):
            blocks += [f"{title}: {md.escaped(', '.join(names))}"] if names else []
        blocks.append(f"**Fix:** {md.escaped(finding.fix)}")
    if status.results:
        nodes = [[result.name, result.result, result.reason or "-"] for result in status.results]
        blocks += ["### Nodes", md.table(Grid(["Node", "Result", "Reason"], nodes))]
    rails = [
        [node.name, rail.nic, rail.result, "-" if rail.gbps is None else f"{rail.gbps:g}"]
        + [fact or "-" for fact in _identity(devices, node.name, rail.nic).values()]
        for node in status.results
        for rail in node.known_rails
    ]
    if rails:
        header = ["Node", "NIC", "Result", "Gb/s", *_identity({}, "", "")]
        blocks += ["### Rails", md.table(Grid(header, rails))]
    return "\n\n".join(blocks + [_SHORTENED] * bool(status.shortened))


def _element(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    """XML cannot hold control characters, even escaped."""
    return ElementTree.SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})


def _case(
    suite: ElementTree.Element, name: str, code: str, causes: list[CheckFinding], *, failed: bool
) -> None:
    """What was not tested is an error, since a CI system takes a skipped test for a pass."""
    case = _element(suite, "testcase", classname=suite.attrib["name"], name=name)
    if code != PASSED:
        message = causes[0].message if causes else code
        problem = _element(case, "failure" if failed else "error", type=code, message=message)
        problem.text = "\n".join(printable(f"{one.code}: {one.message} Fix: {one.fix}") for one in causes)


def junit(check: Check, status: CheckStatus, devices: Devices) -> str:
    """A suite for each node, with a case for the node and one for each rail, after a suite for the whole."""
    root = ElementTree.Element("testsuites", name=printable(check.name))
    whole = _element(root, "testsuite", name=check.name)
    _case(whole, "all nodes and links", status.phase, status.findings, failed=status.phase == "Failed")
    for node in status.results:
        suite = _element(root, "testsuite", name=node.name)
        own = [finding for finding in status.findings if node.name in finding.nodes]
        _case(suite, "node", node.reason or node.result, own, failed=node.result == "Failed")
        for rail in node.known_rails:
            causes = [one for one in own if rail.nic in one.devices or not one.devices]
            _case(suite, rail.nic, rail.result, causes, failed=rail.result not in _MARKS)
            facts = {"Gb/s": rail.gbps and f"{rail.gbps:g}", **_identity(devices, node.name, rail.nic)}
            said = (printable(f"{title}: {fact}") for title, fact in facts.items() if fact)
            _element(suite[-1], "system-out").text = "\n".join(said)
    for holder in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            holder.set(attribute, str(len(list(holder.iter(tag)))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode()
