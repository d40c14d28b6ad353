"""The limits that keep a file's time and memory bounded. They are above the largest real fleets."""

import math
import re

from gpurdma.model.text import clipped

MAX_BYTES = 512 << 20
MAX_JSON_VALUES = 16_000_000
MAX_YAML_NODES = 6_000_000
"""PyYAML holds half a kilobyte for each key and value while it loads."""
MAX_DEPTH = 32
MAX_REPORTS = 10_000
MAX_DEVICES = {"gpus": 1024, "nics": 4096}
MAX_ENTRIES = 65_536

TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_TOO_LARGE = "is a number of over 19 digits"


class UnreadableError(Exception):
    """A file is no report. The message is the cause, and follows the file's name."""


def check_values(value: object, where: tuple[str | int, ...] = ()) -> int:
    """Refuse what no report can hold and no command can print. Returns the number of entries in its lists."""
    if isinstance(value, str):
        # The model takes a number in quotes too.
        if len(value) > 300 and re.fullmatch(r"[\d\s._+-]+", value):
            raise UnreadableError(f"{location(where)} {_TOO_LARGE}")
        if _has_surrogate(value):
            raise UnreadableError(f"{location(where)} has a lone surrogate, which is not text")
    elif isinstance(value, dict | list):
        if len(where) >= MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)
        if isinstance(value, list):
            return sum(1 + check_values(each, (*where, index)) for index, each in enumerate(value))
        if _has_surrogate("".join(value)):
            raise UnreadableError(f"{location(where)} has a key with a lone surrogate, which is not text")
        return sum(check_values(each, (*where, key)) for key, each in value.items())
    elif isinstance(value, float) and not math.isfinite(value):
        raise UnreadableError(f"{location(where)} is not a finite number")
    elif isinstance(value, int | float) and abs(value) >= 1 << 64:
        raise UnreadableError(f"{location(where)} {_TOO_LARGE}")
    return 0


def check_report(report: dict[str, object]) -> None:
    # Validation keeps half a kilobyte for each wrong entry.
    if check_values(report) > MAX_ENTRIES:
        raise UnreadableError(f"the lists of one report have more than {MAX_ENTRIES:,} entries")
    status, counts = report.get("status"), []
    for name, most in MAX_DEVICES.items():
        devices = status.get(name) if isinstance(status, dict) else None
        counts.append(len(devices) if isinstance(devices, list) else 0)
        if counts[-1] > most:
            raise UnreadableError(f"status.{name} has more than {most:,} entries")
    # The judge and the matrix look at each GPU with each NIC, listed as a pair or not.
    if math.prod(counts) > MAX_ENTRIES:
        raise UnreadableError(
            "{:,} GPUs and {:,} NICs make more than {:,} pairs".format(*counts, MAX_ENTRIES)
        )


def location(steps: tuple[str | int, ...]) -> str:
    """Such as status.nics[0].gbps."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{clipped(step, 64)}" for step in steps)
    return path.lstrip(".") or "the report"


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and re.search("[\ud800-\udfff]", text) is not None
