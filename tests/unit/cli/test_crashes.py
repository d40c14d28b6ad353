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
        ("BaseException('panic')", "error: gpurdma crashed in "),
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


def test_memory_that_runs_out_while_reports_are_validated(tmp_path):
    (fleet := tmp_path / "fleet.json").write_text(saved(*[example("dmabuf")] * 1000))
    program = (
        "import resource, runpy, gpurdma.reportfile.reports as module\n"
        "def then_limit(stream, read=module.read_documents):\n"
        "    documents = read(stream)\n"
        "    pages = int(open('/proc/self/statm').read().split()[0])\n"
        "    limit = pages * resource.getpagesize() + (20 << 20)\n"
        "    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))\n"
        "    return documents\n"
        "module.read_documents = then_limit\n"
        "runpy.run_module('gpurdma')"
    )
    ending = run(["timeout", "60", sys.executable, "-c", program, "explain", fleet])
    assert ending == (2, "error: there is not enough memory\n")
