import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.tools import tool


@pytest.fixture
def command(cluster, tmp_path):
    """Starts `kubectl gpurdma ...`, with no way to reach any cluster but the lab's."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def start(*arguments, stdout=subprocess.PIPE, before=(), **changes):
        env = {"PATH": path, "HOME": str(tmp_path), **cluster.env, **changes}
        words = [tool("kubectl"), *before, "gpurdma", *map(str, arguments)]
        return subprocess.Popen(
            words, env=env, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, text=True
        )

    return start


@pytest.fixture
def run(command):
    def run(*arguments, **changes):
        process = command(*arguments, **changes)
        output, errors = process.communicate(timeout=120)
        return process.returncode, output, errors

    return run
