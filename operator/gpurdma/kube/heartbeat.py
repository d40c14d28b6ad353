"""When a report's agent was last heard from, by the API server's clock."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any


def seconds(stamp: str | None) -> float | None:
    """Reads a timestamp as seconds since 1970, or None if it is none."""
    try:
        return datetime.fromisoformat(stamp).timestamp() if stamp else None
    except ValueError:
        return None


def heard_at(report: Mapping[str, Any]) -> float | None:
    """Finds when the API server stored the last heartbeat. A write to any other field of the status is none."""
    for entry in report["metadata"].get("managedFields") or []:
        match entry:
            case {"time": str(stamp), "fieldsV1": {"f:status": {"f:lastHeartbeatTime": _}}}:
                return seconds(stamp)
    return None
