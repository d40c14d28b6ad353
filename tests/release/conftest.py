import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.lab.tools import CACHE


@pytest.fixture(scope="session")
def workspace():
    """Not under /tmp, which in a container is an overlay that cannot carry another."""
    if os.geteuid() != 0 or not shutil.which("buildah"):
        pytest.skip("needs root and buildah")
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE.resolve(), prefix="release-") as folder:
        yield Path(folder)
