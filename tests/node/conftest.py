import tempfile
from pathlib import Path

import pytest

from tests.lab.image import Builder
from tests.lab.node import why_no_node
from tests.lab.tools import CACHE


@pytest.fixture(scope="session")
def builder():
    """With the image built. Not under /tmp, which in a container is an overlay that cannot carry another."""
    if reason := why_no_node():
        pytest.skip(reason)
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="image-") as folder:
        builder = Builder(Path(folder))
        builder.build()
        yield builder
