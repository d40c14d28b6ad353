"""JSON as deep as the API server accepts."""

import sys

SERVER_DEPTH = 10_000


def allow_deep_json() -> None:
    """No schema bounds managedFields, and one object too deep to parse would fail the whole list."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), SERVER_DEPTH + 1000))
