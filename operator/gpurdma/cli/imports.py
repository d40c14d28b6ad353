"""Makes imports quicker. Start-up is half of a probe's time, and most of it is imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Keep the collector from the objects that are made meanwhile, now and at the exit. Imports make no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
