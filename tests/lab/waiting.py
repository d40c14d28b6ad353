"""Waiting on a condition, with a limit that a loaded machine still meets."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None], what: str = "", timeout: float = 60, interval: float = 0.05
) -> T:
    """Return the first true value of `condition`. An AssertionError in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        last: object
        try:
            if value := condition():
                return value
            last = value
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or condition}; last seen: {last!r}")
        time.sleep(interval)


def wait_until_equal(
    read: Callable[[], object], expected: object, timeout: float = 60, interval: float = 0.05
) -> None:
    """Like `wait_for`, and a failure shows the value that was there instead."""

    def equal() -> bool:
        found = read()
        assert found == expected, found
        return True

    wait_for(equal, repr(expected), timeout, interval)
