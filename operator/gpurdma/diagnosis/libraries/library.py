"""What is known of one communication library."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpurdma.diagnosis.libraries.log_format import LogFormat
from gpurdma.diagnosis.libraries.row import Row


@dataclass(frozen=True, kw_only=True)
class Library:
    """One communication library."""

    name: str
    """What a report and the command line call it."""
    title: str
    """What a sentence calls it."""
    advice: Sequence[Row] = ()
    log: LogFormat | None = None
