"""The form in which a library describes its log.

A log can have gigabytes, so it is never split into lines. It is searched for each line's `marker`, and only the few
hundred bytes around a marker meet a `pattern`. Every pattern must still take linear time, so repeats are possessive or
bounded. No group is possessive, as Python before 3.11.5 matches those wrongly.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpurdma.diagnosis.libraries.log_facts import Fact

NIC = r"[A-Za-z][\w.+-]{0,63}+"
ADDRESS = r"[\w.:%-]{1,80}+"
"""An IP address, a GID or a host's name."""
NUMBER = r"\d{1,9}+"
CUT = "\0"
"""Follows a record in which the log ends, for the patterns to which a missing end would mean something."""
COMPLETION = b" completion "
SOURCE_FILE = b".cpp:"
"""Two gates that several libraries share. The second is for those that start a line with its place in their source."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Line:
    """One kind of line. In a huge log, each kind is read only so many times, so a kind has one meaning."""

    marker: bytes
    """Text that every such line holds. It has no `<` or `>`, which a runtime's JSON log spells otherwise."""
    gate: bytes = b""
    """Text that it shares with other kinds, so that one search can rule out all of them."""
    then: bytes = b""
    """A pattern for what follows the marker, which tells apart the kinds that share one."""
    pattern: str = ""
    read: Callable[[re.Match[str]], Iterable[Fact]]


@dataclass(frozen=True, kw_only=True)
class LogFormat:
    """What a library writes, and how to make it write."""

    lines: Sequence[Line] = ()
    origin: re.Pattern[str] | None = None
    """Matches the start of a record, with any of the groups `host`, `pid`, `gpu` and `epoch`."""
    routine: bytes | None = None
    """The gate of the lines that come in floods. It follows two words that name the process, and a line behind it
    says nothing new if that process has written the same from the marker on."""
    switch: str
    """The variables with which its log shows the most."""
    mentions: Sequence[bytes] = ()
    """Words, in lower case, that give it away in a log where it says nothing itself."""


def tells(*facts: Fact) -> Callable[[re.Match[str]], Iterable[Fact]]:
    """Make the `read` of a line that always means the same."""
    return lambda _: facts


def nccl_style_origin(name: str) -> re.Pattern[str]:
    """Match `host:pid:thread [gpu] file:line NAME WARN`, which NCCL writes and NVSHMEM has taken over.

    People who share a log often put `<name>` for the host, and a machine without a name is `(none)`.
    """
    return re.compile(
        rf"(?<![\w.-])(?P<host>[\w.-]++)[>)]?:(?P<pid>{NUMBER}):\d++ \[(?P<gpu>-?{NUMBER})\] "
        rf"[^\[\]]{{0,300}}?{name} (?:INFO|WARN) ",
        re.ASCII,
    )
