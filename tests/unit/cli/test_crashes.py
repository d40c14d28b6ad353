"""Exit code 1 is a verdict. Whatever else goes wrong is one line and exit code 2."""

import os
import subprocess
import sys

import pytest

from tests.lab.reports import example
from tests.lab.rig import GPURDMA
from tests.lab.saved import saved

COMMANDS = pytest.mark.parametrize("words", ["explain -", "explain - -o yaml", "status -f -", "--help"])


def run(command, stdout=subprocess.DEVNULL):
    surroundings = os.environ | {"KUBECONFIG": os.devnull, "PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        command,
        input=saved(example("dmabuf")),
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        env=surroundings,
    )
    return done.returncode, done.stderr


@COMMANDS
def test_a_full_disk(words):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert run([*GPURDMA, *words.split()], full) == (2, "error: no space left on device\n")


@COMMANDS
def test_a_closed_pipe(words):
    reading, writing = os.pipe()
    os.close(reading)
    ending = run([*GPURDMA, *words.split()], writing)
    os.close(writing)
    assert ending == (2, "error: the output was closed before all was written\n")


@pytest.mark.parametrize(
    ("error", "line"),
    [
        ("MemoryError", "error: there is not enough memory"),
        ("KeyError('a')", "error: gpurdma crashed in gpurdma.fleet.rejudging, line "),
    ],
)
def test_a_crash(error, line):
    program = (
        "import runpy, unittest.mock, gpurdma.diagnosis.judge as module\n"
        f"module.judge = unittest.mock.Mock(side_effect={error})\n"
        "runpy.run_module('gpurdma')"
    )
    code, errors = run([sys.executable, "-c", program, "explain", "-"])
    assert (code, errors.count("\n")) == (2, 1)
    assert errors.startswith(line)


def test_a_small_report_needs_little_memory():
    limited = ["sh", "-c", 'ulimit -v 500000 && exec "$@"', "sh"]
    assert run([*limited, *GPURDMA, "explain", "-"]) == (0, "")
