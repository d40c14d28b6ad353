"""A worker whose end of a link used no GPU may serve the check's next round too."""

from contextlib import closing
from pathlib import Path

import pytest

from gpurdma.probe.link_worker import LinkWorker
from gpurdma.probe.messages import LinkTask, Target, TimedGpu
from gpurdma.probe.supervisor import Supervisor

pytestmark = pytest.mark.pyverbs


def workers():
    files = Path("/proc/self/task").glob("*/children")
    children = [pid for file in files for pid in file.read_text().split()]
    return {pid for pid in children if b"probe.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()}


@pytest.fixture
def supervisor(rig, monkeypatch):
    for name, value in rig.standins.env.items():
        monkeypatch.setenv(name, value)
    with closing(Supervisor(60)) as supervisor:
        yield supervisor
    assert not workers()
    assert not rig.standins.journal("leaked")


def open_and_close(rig, supervisor, gpu=None):
    """Take one end through a round, and give the workers that there were while it was open."""
    task = LinkTask(
        kind="link",
        root=str(rig.tree.root),
        target=Target(nic="mlx5_0", shares_switch=False, data_direct=False, gid_index=-1, timed_routes=[]),
        gpu=gpu,
        traffic_class=0,
        service_level=0,
        own_seed="own",
        peer_seed="peer",
        timeout=10,
    )
    end = LinkWorker(supervisor, task, lambda: True)
    assert "card" in end.wait()
    serving = workers()
    end.close()
    assert "error" not in end.wait()
    return serving


def test_one_process_serves_each_round_until_it_is_dismissed(rig, supervisor):
    supervisor.keep_workers()
    [first], [second], [third] = (open_and_close(rig, supervisor) for _ in range(3))
    assert {first, second, third} == workers() == {first}
    supervisor.dismiss_workers()
    assert not workers()


def test_none_is_kept_once_the_check_is_over(rig, supervisor):
    supervisor.keep_workers()
    supervisor.dismiss_workers()
    assert open_and_close(rig, supervisor)
    assert not workers()


def test_one_that_has_opened_a_gpu_is_never_kept(rig, supervisor):
    supervisor.keep_workers()
    gpu = TimedGpu(pci="0000:13:00.0", runtime="cuda", route="dmabuf", mapping="default")
    assert open_and_close(rig, supervisor, gpu)
    assert not workers()
