"""Counts the work that a function does, so that a test of growth needs no clock."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any


def lines_run(work: Callable[[], object]) -> int:
    """Count the lines of the product that `work` runs. Each turn of a loop counts anew."""
    count = 0

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal count
        count += 1
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        is_product = frame.f_globals.get("__name__", "").startswith("gpurdma.")
        return on_line if is_product else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        work()
    finally:
        sys.settrace(before)
    return count
