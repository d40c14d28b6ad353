"""The commands that the README and the manual show."""

import re
from pathlib import Path

from tests.lab.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_of(page: Path) -> list[str]:
    """Give each line of a page's `sh` blocks, and each line after a prompt in its `console` blocks, without comments."""
    commands = []
    for kind, block in re.findall(
        r"^ *```(sh|console)\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        lines = block.replace("\\\n", "").splitlines()
        if kind == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        commands += [" ".join(line.partition("  #")[0].split()) for line in lines if line.strip()]
    return commands
