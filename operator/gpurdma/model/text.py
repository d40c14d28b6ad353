"""Small pieces of wording that every message shares, and the care that keeps a node's text mere text."""

import re
from collections.abc import Iterable

MOST_LISTED = 8


def printable(text: str) -> str:
    """Spell out control and formatting characters, which could forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clipped(text: str, length: int) -> str:
    """Cut a text to at most this length, and end it with an ellipsis if anything was cut."""
    if len(text) <= length:
        return text
    return text[: length - 3] + "..."


def plural(number: int, noun: str) -> str:
    """Give a noun the form that it has after this number: "pod" or "pods"."""
    return noun if number == 1 else f"{noun}s"


def counted(number: int, noun: str) -> str:
    """Put a number before its noun: "1 node", "1,200 nodes", "2 more devices"."""
    return f"{number:,} {plural(number, noun)}"


def listed(names: Iterable[str], most: int = MOST_LISTED) -> str:
    """Join the first names in the order given, and count the rest: "a, b and 3 more"."""
    every = list(names)
    shown = ", ".join(every[:most])
    if len(every) <= most:
        return shown
    return f"{shown} and {len(every) - most:,} more"


def joined(names: Iterable[str], conjunction: str = "and") -> str:
    """Join all of a few names as a sentence does: "a, b and c"."""
    *others, last = names
    if not others:
        return last
    return f"{', '.join(others)} {conjunction} {last}"


def natural(name: str) -> tuple[str, str]:
    """Make a sort key that puts mlx5_2 before mlx5_10. PCI addresses are hexadecimal, and sort as they are."""
    is_pci_address = name.count(":") == 2
    if is_pci_address:
        return name, name
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
    return padded, name
