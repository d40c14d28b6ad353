"""The libraries' settings from a report's advice: for a shell, a pod's `env` or a ConfigMap."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from gpurdma.cli.output import fail, some
from gpurdma.model.conclusions import Advice
from gpurdma.model.resource import Capability, Status
from gpurdma.model.text import printable
from gpurdma.model.vocabulary import CAPABLE_PATHS

_USED_TOGETHER = {"aws-ofi-nccl": ("libfabric",)}


def _advice(status: Status, library: str) -> list[Advice]:
    return [each for each in status.advice if each.library in (library, *_USED_TOGETHER.get(library, ()))]


def variables(status: Status, library: str) -> dict[str, str]:
    return {name: value for each in _advice(status, library) for name, value in each.env.items()}


def require_agreement(reports: Sequence[Capability], library: str) -> None:
    """A variable that one node needs can be wrong on another, so one that is unset there is a difference too."""
    settings = [(report.name, variables(report.status or Status(), library)) for report in reports]
    differences = []
    for variable in sorted({variable for _, own in settings for variable in own}):
        nodes = defaultdict(list)
        for name, own in settings:
            nodes[own.get(variable, "unset")].append(name)
        if len(nodes) > 1:
            sides = sorted(nodes.items(), key=lambda side: len(side[1]))
            differences.append(
                f"{variable} is " + " but ".join(f"{value} on {some(on)}" for value, on in sides)
            )
    if differences:
        fail(f"the nodes need different settings for {library}: {'; '.join(differences)}")


def shell_script(status: Status, library: str) -> str:
    lines = []
    for each in _advice(status, library):
        remark = printable(f"{each.library} ({each.versions}): {each.message}")
        lines += textwrap.wrap(
            remark, 80, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
        )
        lines += [f"export {name}={shlex.quote(printable(value))}" for name, value in each.env.items()]
    nothing = (
        "nothing to set"
        if status.path in CAPABLE_PATHS
        else f"no setting helps, as the path is {status.path}"
    )
    return "\n".join(lines or [f"# {library}: {nothing}."])


def config_map(name: str, data: dict[str, str]) -> dict[str, object]:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
