"""Sets up logging for both daemons: one line a record, whatever text a node or a server put into it."""

import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

from gpurdma.model.text import printable


class LogFormat(StrEnum):
    """How each record is written."""

    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    """The least severe record that is written."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def configure_logging(format: str, level: str) -> None:
    """Send every logger to standard error. Values passed as `extra` become fields."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines() if LogFormat(format) is LogFormat.JSON else _TextLines())
    logging.basicConfig(handlers=[handler], level=LogLevel(level.lower()).name, force=True)
    logging.captureWarnings(True)


class _JsonLines(JsonFormatter):
    """Chooses the fields of a record in JSON."""

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]
    ) -> None:
        log_data["time"] = _time(record)
        log_data["level"] = record.levelname.lower()
        log_data["logger"] = record.name
        log_data["message"] = record.getMessage()
        if "exc_info" in message_dict:
            log_data["exception"] = message_dict["exc_info"]
        for name, value in _extra_fields(record).items():
            log_data.setdefault(name, value)


class _TextLines(logging.Formatter):
    """Writes a record as printable text."""

    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _extra_fields(record).items())
        lines = [f"{_time(record)} {record.levelname:<7} {record.getMessage()}{fields}"]
        if record.exc_info:
            # These are indented, so that no line of an exception's text can pass for a record.
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


def _extra_fields(record: logging.LogRecord) -> dict[str, object]:
    """Return the plain values that the caller passed as `extra`. kopf passes whole objects and its settings too."""
    return {
        name: value
        for name, value in record.__dict__.items()
        if name not in RESERVED_ATTRS and isinstance(value, str | int | float)
    }


def _time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
