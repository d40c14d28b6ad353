"""The prolog and the health check. A stand-in for the probe prints a real report, and exits as it is told."""

import fcntl
import json
from pathlib import Path

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.model.expectations import parse_expect
from tests.lab.reports import example
from tests.lab.rig import GPURDMA, gpurdma
from tests.lab.saved import saved
from tests.lab.slurm import JOB, NODE, SlurmNode
from tests.lab.sysfs import Tree
from tests.lab.waiting import wait_for

both_scripts = pytest.mark.parametrize("script", ["prolog", "health-check"])


def report_of(status):
    return json.dumps(json.loads(saved(status)), indent=2)


def drain(cause):
    return f"update|NodeName={NODE}|State=DRAIN|Reason=gpurdma: {cause}|"


@pytest.fixture
def node(tmp_path):
    """Its probe fails, unless a test says otherwise."""
    node = SlurmNode(tmp_path, "probe --nic *")
    node.stand_in("probe", 'echo "$* ${CUDA_VISIBLE_DEVICES-all}" >>probes; cat report; exit "$(cat code)"')
    node.set(probes="", report=report_of(example("broken", gpus=2)), code="1")
    return node


@pytest.mark.parametrize(("script", "code"), [("prolog", 1), ("health-check", 0)])
def test_exit_code_1_drains_with_the_cause(node, script, code):
    node.set(jobs=JOB if script == "prolog" else "")
    assert (node.run(script), node.read("updates")) == (code, drain("IommuTranslation"))
    assert node.read("probes") == "--nic * --output json all\n"


def test_the_cause_of_a_strict_failure_is_the_fault_and_not_the_verdicts_reason(node):
    status = judge(example("dmabuf", gpus=2).but(expect=parse_expect("gpus=8")))
    assert status.reason == "Verified"
    (fault,) = [finding.code for finding in status.findings if finding.fault]
    node.set(report=report_of(status))
    node.run("prolog")
    assert node.read("updates") == drain(fault)


@both_scripts
@pytest.mark.parametrize("code", ["0", "2", "3", "125", "137"])
def test_no_other_exit_code_drains(node, script, code):
    node.set(code=code)
    assert (node.run(script), node.read("updates")) == (0, "")
    assert node.read("probes")
    assert (f"exited with {code}" in node.read("log")) == (code != "0")


@both_scripts
def test_a_runtime_that_exits_1_without_a_report_does_not_drain(node, script):
    node.stand_in("probe", "echo cannot reach the daemon >&2; exit 1")
    assert (node.run(script), node.read("updates")) == (0, "")
    assert "no report: cannot reach the daemon" in node.read("log")


def test_a_probe_that_hangs_is_stopped_and_does_not_drain(tmp_path):
    node = SlurmNode(tmp_path, "probe", "TIMEOUT=1")
    node.stand_in("probe", "exec sleep 600")
    assert (node.run("prolog"), node.read("updates")) == (0, "")
    assert "exited with 124" in node.read("log")


@pytest.mark.parametrize("file", ["settings", "test-node"])
def test_a_broken_installation_fails_no_job(node, file):
    (node.scripts / file).unlink()
    assert node.run("prolog") == 0


@both_scripts
@pytest.mark.parametrize("squeue", [f"echo {JOB}; echo 17", "exit 1"])
def test_nothing_is_probed_unless_slurm_says_that_no_other_job_is_here(node, script, squeue):
    node.stand_in("squeue", squeue)
    assert (node.run(script), node.read("probes"), node.read("updates")) == (0, "", "")


def test_a_job_waits_for_a_probe_that_is_running_and_a_health_check_gives_way(node):
    with node.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert node.run("health-check") == 0
        prolog = node.start("prolog")
        inode = f":{node.lock.stat().st_ino} "
        locks = Path("/proc/locks")
        wait_for(
            lambda: any("->" in line and inode in line for line in locks.read_text().splitlines()),
            "the prolog to wait for the lock",
        )
        assert node.read("probes") == ""
    assert prolog.wait() == 1


def test_a_node_that_somebody_drained_keeps_its_reason_and_is_never_resumed(node):
    node.set(state="IDLE+DRAIN")
    assert (node.run("health-check"), node.read("probes")) == (0, "")
    assert node.run("prolog") == 1
    node.set(report=report_of(example("dmabuf", gpus=2)), code="0")
    assert (node.run("prolog"), node.read("updates")) == (0, "")


def test_a_folder_that_takes_no_report_changes_no_verdict(node):
    node.reports.write_text("a file is in the way")
    assert node.run("prolog") == 1
    assert "cannot keep the report" in node.read("log")


@pytest.mark.parametrize(("gres", "updates"), [("(null)", ""), ("gpu:8", drain("NoGpu"))])
def test_the_real_probe_drains_a_node_without_a_gpu_only_if_it_should_have_one(tmp_path, gres, updates):
    node = SlurmNode(tmp_path, f"{' '.join(GPURDMA)} probe --root {Tree(tmp_path / 'machine').root}")
    node.set(gres=gres)
    assert (node.run("prolog"), node.read("updates")) == (1 if updates else 0, updates)
    assert [file.name for file in node.reports.iterdir()] == [f"{NODE}.json"]
    assert list(json.loads(gpurdma("status", "-f", node.reports, "-o", "json").stdout)["paths"]) == ["none"]
