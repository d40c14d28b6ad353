"""When a report's agent was last heard from, by the API server's clock."""

from datetime import datetime


def seconds(stamp: str | None) -> float | None:
    try:
        return datetime.fromisoformat(stamp).timestamp() if stamp else None
    except ValueError:
        return None
