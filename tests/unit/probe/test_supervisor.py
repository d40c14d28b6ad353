"""A worker that is started ahead of its task, and tasks that no pipe holds at once."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from gpurdma.probe.messages import GpuTask
from gpurdma.probe.supervisor import Supervisor
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.pyverbs

HUGE = {f"dmabuf mlx5_{number}": {"result": "ok", "stage": "compare"} for number in range(10_000)}


def children():
    return {int(pid) for pid in Path("/proc/thread-self/children").read_text().split()}


def start_ahead(supervisor):
    before = children()
    supervisor.start_ahead()
    (worker,) = children() - before
    return worker


@pytest.fixture
def task(rig, monkeypatch):
    for name, value in rig.standins.env.items():
        monkeypatch.setenv(name, value)
    root, pci = str(rig.tree.root), "0000:13:00.0"
    return GpuTask(
        kind="gpu",
        root=root,
        pci=pci,
        runtime="cuda",
        targets=[],
        spare=False,
        spare_exclusive=False,
        control_in_use=True,
        allocation="free",
        timeout=1,
        settled=HUGE,
    )


def test_it_loads_no_driver_while_it_waits_and_then_takes_the_task(rig, task):
    with closing(Supervisor(60)) as supervisor:
        worker, events = start_ahead(supervisor), []
        wait_for(lambda: ") S " in Path(f"/proc/{worker}/stat").read_text(), "the worker to wait")
        mapped = Path(f"/proc/{worker}/maps").read_text()
        assert "libcuda" not in mapped
        assert "libnvidia-ml" not in mapped
        assert supervisor.run(task, lambda event: events.append(event) or "free") is None
    assert {"slot": "export", "answer": {"result": "ok", "stage": "export"}} in events
    assert set(rig.standins.process_ids()) == {worker}


def test_one_that_gets_no_task_is_gone_at_the_close():
    with closing(Supervisor(60)) as supervisor:
        worker = start_ahead(supervisor)
    assert worker not in children()


@pytest.mark.parametrize(("how", "error"), [(signal.SIGSTOP, "Timeout"), (signal.SIGKILL, "SIGKILL")])
def test_one_that_never_reads_its_task(task, how, error):
    with closing(Supervisor(1 if how == signal.SIGSTOP else 60)) as supervisor:
        worker = start_ahead(supervisor)
        os.kill(worker, how)
        assert supervisor.run(task, pytest.fail) == error
    assert worker not in children()
