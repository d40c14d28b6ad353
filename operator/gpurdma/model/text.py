"""Text that a node wrote stays text, wherever it is shown."""

import re


def printable(text: str) -> str:
    """Spell out control and formatting characters, which could forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def natural(name: str) -> tuple[str, str]:
    """A sort key that puts mlx5_2 before mlx5_10. PCI addresses are hexadecimal, and sort as they are."""
    is_pci = name.count(":") == 2
    return name if is_pci else re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name), name
