import json

import pytest

from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.rig import gpurdma
from tests.lab.standins import play_rates
from tests.lab.sysfs import gpu_address
from tests.lab.tools import ROOT

pytestmark = pytest.mark.pyverbs


def crosscheck(rig, *arguments, perftest=""):
    program = ROOT / "tests/standins/ib_write_bw"
    env = rig.standins.env | {"STANDIN_PERFTEST": perftest}
    return gpurdma("crosscheck", "--root", rig.tree.root, "--ib-write-bw", program, *arguments, env=env)


@pytest.mark.parametrize(
    ("dmabuf", "perftest", "said", "result", "code"),
    [
        (None, "", "388.71 Gb/s (host: 388.71)", "agree", 0),
        (22, "gpu-fails", "fails: Couldn't allocate MR with error=14", "agree", 0),
        (None, "gpu-fails", "fails: Couldn't allocate MR with error=14", "disagree", 1),
        (22, "", "388.71 Gb/s (host: 388.71)", "disagree", 1),
        (None, "fails", "fails with host memory too: Couldn't allocate MR with error=14", "not compared", 3),
    ],
)
def test_the_two_opinions_are_compared(rig, dmabuf, perftest, said, result, code):
    rig.standins.set(dmabuf=dmabuf)
    done = crosscheck(rig, "-o", "json", perftest=perftest)
    (row,) = json.loads(done.stdout)["comparisons"]
    assert (row["perftest"], row["result"], done.returncode) == (said, result, code)


def test_the_page_to_send_back_holds_a_report_that_explain_reads(rig):
    page = crosscheck(rig).stdout
    assert "| 0000:13:00.0 | mlx5_0 | passes | 388.71 Gb/s (host: 388.71) | agree |" in page
    assert rig.standins.journal("perftest")[1].endswith("--use_cuda_bus_id=0000:13:00.0 --use_cuda_dmabuf")
    assert gpurdma("explain", "-", stdin=page.split("```")[1].removeprefix("json")).returncode == 0


def test_the_two_rates_stand_side_by_side(rig):
    play_rates(rig.tree, rig.standins, gbps=390)
    cells = crosscheck(rig).stdout.splitlines()[4].split(" | ")
    assert float(cells[2].removeprefix("passes, ").removesuffix(" Gb/s")) == pytest.approx(390, rel=0.03)
    assert cells[3].startswith("388.71 Gb/s")


def test_perftest_is_never_run_on_a_gpu_in_use(rig):
    rig.standins.set(used_mib=1000)
    assert crosscheck(rig).returncode == 3
    assert rig.standins.journal("context") + rig.standins.journal("perftest") == []


def test_nor_on_a_gpu_that_a_pod_holds_and_has_not_opened(rig, tmp_path):
    with StandInKubelet(tmp_path / "kubelet") as kubelet:
        kubelet.give("ml/trainer", describe_gpu(rig.tree.root, gpu_address(0)))
        done = crosscheck(rig, "--pod-resources-path", kubelet.folder)
    assert (done.returncode, "held by ml/trainer" in done.stdout) == (3, True)
    assert rig.standins.journal("context") + rig.standins.journal("perftest") == []


@pytest.mark.parametrize("chosen", [[], ["--gpu", gpu_address(0)]], ids=["all GPUs", "the idle one alone"])
def test_nor_on_a_nic_that_a_gpu_in_use_shares(make_rig, chosen):
    rig = make_rig(gpus=0)
    first, second, third = rig.tree.switch(0x10, 3)
    gpus = [gpu_address(0), "0000:14:00.0"]
    rig.tree.gpu(first, gpus[0])
    rig.tree.gpu(second, gpus[1])
    rig.tree.nic(third, "0000:15:00.0", "mlx5_0")
    rig.standins.set(gpus=gpus, nics=["mlx5_0"])
    rig.standins.set(gpus[1], used_mib=1000)
    done = crosscheck(rig, "-o", "json", *chosen)
    row = json.loads(done.stdout)["comparisons"][0]
    assert (row["probe"], row["perftest"]) == ("passes", "not run: a GPU that this NIC serves is in use")
    assert (done.returncode, rig.standins.journal("perftest")) == (3, [])


def test_a_job_that_starts_meanwhile_stops_the_next_run(rig):
    done = crosscheck(rig, perftest="job-starts")
    assert (done.returncode, len(rig.standins.journal("perftest"))) == (3, 1)


def test_a_perftest_that_would_listen_on_every_address_is_not_started(rig):
    done = crosscheck(rig, perftest="old")
    assert (done.returncode, "would listen on every address" in done.stderr) == (2, True)
    assert rig.standins.journal() == []


@pytest.mark.parametrize(("program", "cause"), [("/nowhere", "cannot be run"), ("echo", "built with CUDA")])
def test_a_perftest_that_will_not_do(program, cause):
    done = gpurdma("crosscheck", "--ib-write-bw", program)
    assert (done.returncode, cause in done.stderr) == (2, True)
