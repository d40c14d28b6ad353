"""The limits that keep a file's time and memory bounded. They are above the largest real fleets.

A parser holds many times the size of its input, so `check_text` counts a file's punctuation before it is parsed.
`check_report` then looks at each report before it is validated.
"""

import math
import mmap
import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import KIND

MAX_BYTES = 512 << 20
MAX_OBJECTS = 10_000
MAX_DEPTH = 32
MAX_ALIASED_VALUES = 1_000_000
"""What the aliases of a YAML file may stand for, in all."""

MAX_OBJECT_CHARACTERS = 32 << 20
MAX_TEXT_CHARACTERS = 1 << 20
MAX_GPUS = 1024
MAX_NICS = 4096
MAX_ENTRIES = 65_536
"""In all the lists of one report."""

_MAX_API_VERSIONS = 16 * MAX_OBJECTS
"""An object names its own apiVersion, and one for each of its owners and field managers."""

_SPARE_BYTES = 16 << 20

TOO_LARGE = f"it is larger than {MAX_BYTES >> 20} MiB: save fewer nodes in one file"
TOO_MANY_OBJECTS = f"it holds more than {MAX_OBJECTS:,} objects"
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_TOO_MANY_DIGITS = "is a number of over 19 digits"

Steps = tuple[str | int, ...]
"""The keys and indices that lead to a value."""


class UnreadableError(Exception):
    """A file is no report. The message is the cause, and follows the file's name."""


@dataclass(frozen=True)
class Syntax:
    """How the values of JSON or of YAML are counted without parsing them, and how many there may be."""

    separators: str
    """The characters of which one comes before each value."""
    report_kind: re.Pattern[str]
    """Matches once in each report."""
    max_values: int
    max_object_values: int
    way_out: str


JSON = Syntax(
    separators=",{[",
    report_kind=re.compile(f'"kind": ?"{KIND}"'),
    max_values=16_000_000,
    max_object_values=1_000_000,
    way_out="save fewer nodes in one file",
)
# PyYAML holds a kilobyte for each key with its value, so these limits are lower.
YAML = Syntax(
    separators=",{[\n",
    report_kind=re.compile(f'kind: "?{KIND}"?\n'),
    max_values=3_200_000,
    max_object_values=200_000,
    way_out="save it as JSON, with no other text",
)


def check_text(chunks: Iterable[str], syntax: Syntax) -> None:
    """Refuse a text at the first chunk that takes it past a limit.

    Each Kubernetes object has an apiVersion, so the chunks between two of those lie within one object's length.
    """
    values = 0
    reports = 0
    api_versions = 0
    object_values = 0
    object_characters = 0
    for chunk in chunks:
        if "\0" in chunk:
            raise UnreadableError("it is not text. If it is compressed, unpack it first")
        chunk_values = sum(chunk.count(separator) for separator in syntax.separators)
        values += chunk_values
        if chunk_api_versions := chunk.count("apiVersion"):
            api_versions += chunk_api_versions
            reports += len(syntax.report_kind.findall(chunk))
            object_values = 0
            object_characters = 0
        else:
            object_values += chunk_values
            object_characters += len(chunk)

        if reports > MAX_OBJECTS or api_versions > _MAX_API_VERSIONS:
            raise UnreadableError(TOO_MANY_OBJECTS)
        if values > syntax.max_values:
            raise UnreadableError(f"it holds more than {syntax.max_values:,} values: {syntax.way_out}")
        if object_values > syntax.max_object_values:
            raise UnreadableError(
                f"it has more than {syntax.max_object_values:,} values in one object, or outside any"
            )
        if object_characters > MAX_OBJECT_CHARACTERS:
            raise UnreadableError(
                f"it has more than {MAX_OBJECT_CHARACTERS >> 20} MiB in one object, or outside any"
            )


def check_report(report: dict[str, object]) -> None:
    """Refuse what no report can hold, and no command could judge or print."""
    # Validation keeps half a kilobyte for each wrong entry.
    if _check_value(report, ()) > MAX_ENTRIES:
        raise UnreadableError(f"the lists of one report have more than {MAX_ENTRIES:,} entries")
    gpus = _count_devices(report, "gpus", MAX_GPUS)
    nics = _count_devices(report, "nics", MAX_NICS)
    # The matrix has a cell for each GPU with each NIC, listed as a pair or not.
    if gpus * nics > MAX_ENTRIES:
        raise UnreadableError(f"{gpus:,} GPUs and {nics:,} NICs make more than {MAX_ENTRIES:,} pairs")


def require_spare_memory() -> None:
    """Raise MemoryError unless there is room to validate a report. pydantic's core would abort the process."""
    try:
        mmap.mmap(-1, _SPARE_BYTES).close()
    except OSError as error:
        raise MemoryError from error


def location(steps: Steps) -> str:
    """Write where a value is, as in status.nics[0].gbps."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{clipped(step, 64)}" for step in steps)
    return path.lstrip(".") or "the report"


def _count_devices(report: dict[str, object], key: str, most: int) -> int:
    status = report.get("status")
    if not isinstance(status, dict) or not isinstance(status.get(key), list):
        return 0
    if len(status[key]) > most:
        raise UnreadableError(f"status.{key} has more than {most:,} entries")
    return len(status[key])


def _check_value(value: object, where: Steps) -> int:
    """Check a value with all that it holds, and return the number of entries in its lists."""
    if isinstance(value, str):
        _check_string(value, where)
    elif isinstance(value, dict | list):
        return _check_collection(value, where)
    elif isinstance(value, float) and not math.isfinite(value):
        raise UnreadableError(f"{location(where)} is not a finite number")
    elif isinstance(value, int | float) and abs(value) >= 1 << 64:
        raise UnreadableError(f"{location(where)} {_TOO_MANY_DIGITS}")
    return 0


def _check_collection(collection: dict[str, object] | list[object], where: Steps) -> int:
    if len(where) >= MAX_DEPTH:
        raise UnreadableError(TOO_DEEP)
    if isinstance(collection, list):
        if len(collection) > MAX_ENTRIES:
            return len(collection)
        inner = sum(_check_value(each, (*where, index)) for index, each in enumerate(collection))
        return len(collection) + inner
    if _has_surrogate("".join(collection)):
        raise UnreadableError(f"{location(where)} has a key with a lone surrogate, which is not text")
    return sum(_check_value(each, (*where, key)) for key, each in collection.items())


def _check_string(text: str, where: Steps) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UnreadableError(f"{location(where)} is longer than {MAX_TEXT_CHARACTERS:,} characters")
    # The model takes a number in quotes too.
    if len(text) > 300 and re.fullmatch(r"[\d\s._+-]+", text):
        raise UnreadableError(f"{location(where)} {_TOO_MANY_DIGITS}")
    if _has_surrogate(text):
        raise UnreadableError(f"{location(where)} has a lone surrogate, which is not text")


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and re.search("[\ud800-\udfff]", text) is not None
