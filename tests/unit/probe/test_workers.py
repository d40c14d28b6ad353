"""A crash or a hang costs one result."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.lab.reports import MOVED, SKIPPED, failed
from tests.lab.rig import GPURDMA, findings
from tests.lab.sysfs import gpu_address
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.pyverbs


def test_a_crash_on_one_nic_leaves_the_other_results(make_rig):
    rig = make_rig(1, 2)
    rig.standins.set("mlx5_0", dmabuf="crash")
    status = rig.probe()
    assert [(pair.dmabuf, pair.peermem) for pair in status.pairs] == [
        (failed("register", "SIGSEGV"), MOVED),
        (MOVED, MOVED),
    ]
    assert (status.path, status.dmabuf, findings(status)) == ("peermem", None, [("ProbeCrashed", "warning")])


def test_a_crash_in_the_export_leaves_peer_memory(rig):
    rig.standins.set(export="crash")
    status = rig.probe()
    assert (status.gpus[0].export, status.path) == (failed("export", "SIGSEGV"), "peermem")


def test_a_nic_that_crashed_its_control_is_not_touched_again(make_rig):
    rig = make_rig(1, 2)
    rig.standins.set("mlx5_0", create_qp="crash")
    status = rig.probe()
    assert [nic.control for nic in status.nics] == [failed("open", "SIGSEGV"), MOVED]
    assert ([pair.dmabuf for pair in status.pairs], status.path) == ([SKIPPED, MOVED], "unknown")


def test_a_driver_that_always_crashes_is_given_up_on(make_rig):
    rig = make_rig(1, 4)
    rig.standins.set(dmabuf="crash", peermem="crash")
    assert findings(rig.probe()) == [("ProbeCrashed", "error")]
    assert len(rig.standins.journal("context")) == 4


def test_a_hung_gpu_holds_up_no_other_and_is_not_opened_twice(make_rig):
    rig = make_rig(2)
    rig.standins.set(gpu_address(0), context="hang")
    status = rig.probe("--timeout", "4s")
    assert (status.gpus[0].export, status.pairs[1].dmabuf) == (failed("init", "Timeout"), MOVED)
    assert (status.path, status.reason, len(rig.standins.journal("context"))) == (
        "unknown",
        "ProbeTimeout",
        2,
    )


def test_a_crash_after_the_last_result_takes_none_away(rig):
    rig.standins.set(release="crash")
    assert (rig.probe().path, len(rig.standins.journal("context"))) == ("dmabuf", 1)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_the_command(rig, how):
    rig.standins.set(context="hang")
    command = [*GPURDMA, "probe", "--root", rig.tree.root, "--timeout", "10m"]
    # A shell's background job inherits an ignored SIGINT.
    command = ["env", "--default-signal=INT", *command]
    with subprocess.Popen(
        command, env=os.environ | rig.standins.env, stderr=subprocess.PIPE, text=True
    ) as probe:
        wait_for(lambda: rig.standins.journal("context"), "a context")
        probe.send_signal(how)
        assert "Traceback" not in probe.stderr.read()
    assert probe.returncode not in (0, 1, 3)

    def gone():
        try:
            return not Path(f"/proc/{rig.standins.process_ids()[0]}/cmdline").read_bytes()
        except OSError:
            return True

    wait_for(gone, "the worker's end")
