import re
import sys
from pathlib import Path

from demo.__main__ import this_machine
from tests.lab.processes import Process
from tests.lab.tools import ROOT
from tests.lab.waiting import wait_for


def processes_in(folder):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"TMPDIR={folder}".encode() in environment.read_bytes():
                found.append(environment.parent.name)
        except OSError:
            continue
    return found


def test_the_demo_labels_places_a_pod_stays_up_and_cleans_up(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "demo", "--keep"]
    with Process(command, tmp_path / "demo.log", {"TMPDIR": str(scratch), "PYTHONPATH": str(ROOT)}) as demo:
        wait_for(
            lambda: demo.require_running() or "export KUBECONFIG=" in demo.output(), "the demo", timeout=280
        )
        assert len(processes_in(scratch)) >= 7
        assert demo.terminate() == 0
    for row in (
        r"example-dmabuf +dmabuf +8 +PIX +Verified +\w+ +true",
        r"example-slow-rail +dmabuf +8 +PIX +\w+ +\w+ +false",
        r"example-slow-rail +dmabuf +false",
        r"example-peermem +peermem +8 +PIX +ProprietaryKernelModule",
        r"example-broken +none +0 +PIX +IommuTranslation",
        rf"{this_machine()} +(none|unknown|partial|peermem|dmabuf) .*[A-Z]\w+ +\d+s",
        r"rack9-3 +Failed +391 391 391 +X 391",
        r"error: MtuMismatch",
        r"gpu-3 +dmabuf .* false +FailedCheck",
        r"\$ kubectl gpurdma explain job/train\n(.*\n){0,8}.*mlx5_5",
        r"gpu-3 +healthy",
        rf"training +(example-dmabuf|{this_machine()})",
    ):
        assert re.search(f"^{row}", demo.output(), re.MULTILINE), demo.output()
    if re.search(rf"^{this_machine()} +none", demo.output(), re.MULTILINE):
        assert re.search(r"^training +example-dmabuf", demo.output(), re.MULTILINE)
    assert processes_in(scratch) == []
    assert list(scratch.iterdir()) == []
