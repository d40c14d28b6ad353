"""Reads tasks from standard input, and writes events to standard output. Each is a line of JSON."""

import ctypes
import gc
import importlib
import json
import os
import resource
import select
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

from gpurdma.model.failure import Failure
from gpurdma.probe.messages import Task, UsageTask
from gpurdma.probe.worker.gpu_probe import GpuProbe, runtime_of
from gpurdma.probe.worker.journal import Journal

_PR_SET_PDEATHSIG = 1


def _be_harmless() -> None:
    """Die with the prober, die before a job does when memory is short, and leave no core file."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _survey(journal: Journal) -> None:
    from gpurdma.gpu.cuda import addresses

    with suppress(Failure):
        journal.tell({"gpus": addresses()})


def _tell_usage(task: UsageTask, journal: Journal) -> None:
    for pci, runtime in task["runtimes"].items():
        usage = runtime_of(runtime)(Path(task["root"]), pci).usage()
        if usage.busy is False:
            journal.tell({"idle": pci})
        if usage.faulty:
            journal.tell({"faulty": pci})


def _carry_out(task: Task, pipe: TextIO) -> None:
    if task["kind"] == "survey":
        _survey(Journal(pipe, {}))
    elif task["kind"] == "usage":
        _tell_usage(task, Journal(pipe, {}))
    elif task["kind"] == "link":
        from gpurdma.probe.worker.link_end import serve

        with ExitStack() as handles:
            serve(task, Journal(pipe, {}), handles)
    else:
        with ExitStack() as handles:
            GpuProbe(task, Journal(pipe, task["settled"]), handles).run()


def main() -> None:
    gc.disable()
    _be_harmless()
    hard_limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard_limit, hard_limit))
    # Drivers print, and must not do so among the events.
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if not select.select([sys.stdin], [], [], 0)[0]:
        # Started ahead of its task. Most GPUs need this module, and importing it loads no driver.
        with suppress(ImportError):
            importlib.import_module("gpurdma.gpu.cuda")
    while given := sys.stdin.buffer.readline():
        task: Task = json.loads(given)
        _carry_out(task, pipe)
        # Only a process's end makes a GPU's driver let go of it.
        if task["kind"] != "link" or task["gpu"]:
            break
        gc.collect()
        Journal(pipe, {}).tell({"free": True})
    # Every handle is closed. C's exit lets the drivers tidy up, and spares the wait for Python to do so.
    sys.stdout.flush()
    ctypes.CDLL(None).exit(0)


main()
