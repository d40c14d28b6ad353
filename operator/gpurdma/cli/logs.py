"""Logging for both daemons: one line a record, whatever text a node or a server put into it."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum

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


_BUILT_IN = {*logging.makeLogRecord({}).__dict__, "message", "asctime"}


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """What the caller passed as `extra`. Only plain values: kopf passes whole objects and its settings."""
    return {
        name: value
        for name, value in record.__dict__.items()
        if name not in _BUILT_IN and isinstance(value, str | int | float)
    }


def _time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {name: value for name, value in _fields(record).items() if name not in entry}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _fields(record).items())
        lines = [f"{_time(record)} {record.levelname:<7} {record.getMessage()}{fields}"]
        if record.exc_info:
            # Indented, so that no line of an exception's text can pass for a record.
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


def configure_logging(format: str, level: str) -> None:
    """Send every logger to standard error. Values passed as `extra` become fields."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if LogFormat(format) is LogFormat.JSON else _Text())
    logging.basicConfig(handlers=[handler], level=LogLevel(level.lower()).name, force=True)
    logging.captureWarnings(True)
