"""PCI layouts captured on real servers, where a checkout has them beside it."""

import json
import re
import subprocess
import sys

import pytest

from tests.lab.agent_simulation import MINUTE, Simulation
from tests.lab.rig import gpurdma
from tests.lab.sysfs import Tree
from tests.lab.tools import ROOT

MACHINES = ROOT.parent / "shared" / "machines"
LAYOUTS = ROOT.parent / "shared" / "layouts"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="needs ../shared/machines"))


def distances_by_sysfs(root, gpu, nic):
    """Work out from the tree's own links which distances may lie between two PCI functions."""
    folders = [(root / "sys/bus/pci/devices" / address).resolve() for address in (gpu, nic)]
    # Each way starts with a host bridge and a root port. A VM's own bus may stand before those.
    ways = [re.search(r"/pci\w+:\w+/.*", str(folder))[0].split("/")[1:] for folder in folders]
    numa_nodes = {(folder / "numa_node").read_text() for folder in folders}
    if ways[0][:2] == ways[1][:2]:
        return {"PIX", "PXB"}
    if len(numa_nodes) > 1:
        return {"SYS"}
    return {"PHB"} if ways[0][0] == ways[1][0] else {"NODE"}


@pytest.mark.parametrize(
    "layout", sorted(MACHINES.rglob("*.json")) or [ABSENT], ids=lambda path: path and path.stem
)
def test_a_real_layout_gives_its_known_answer(layout, tmp_path):
    subprocess.run([sys.executable, "-B", MACHINES / "mksysfs.py", layout, tmp_path], check=True)
    expect = json.loads(layout.read_text())["expect"]
    done = gpurdma("topo", "--root", tmp_path, "-o", "json")
    status = json.loads(done.stdout)["status"]

    assert {gpu["pci"]: gpu["rails"] for gpu in status["gpus"]} == expect["rails"]
    assert len(status["pairs"]) == len(status["gpus"]) * len(status["nics"])
    nics = {nic["name"]: nic for nic in status["nics"]}
    for pair in status["pairs"]:
        nic = nics[pair["nic"]]
        if pair["nic"] in expect["rails"][pair["gpu"]]:
            assert pair["distance"] == expect["railDistance"]
        elif "otherDistance" in expect:
            assert pair["distance"] == expect["otherDistance"]
        else:
            assert pair["distance"] in distances_by_sysfs(
                tmp_path, pair["gpu"], nic.get("dataDirect", nic["pci"])
            )
    assert [finding["code"] for finding in status["findings"]] == expect["findings"]
    addresses = {line[:18] for file in tmp_path.rglob("resource") for line in file.read_text().splitlines()}
    for address in {int(text, 16) for text in addresses} - {0}:
        assert f"{address:x}" not in done.stdout
        assert str(address) not in done.stdout


@pytest.mark.parametrize(
    "layout", sorted(LAYOUTS.glob("*.json")) or [ABSENT], ids=lambda path: path and path.stem
)
def test_a_sound_machine_draws_no_alarm_on_its_first_boot_or_its_second(layout, tmp_path):
    subprocess.run([sys.executable, "-B", MACHINES / "mksysfs.py", layout, tmp_path], check=True)
    expect = json.loads(layout.read_text())["expect"]
    node = Simulation(Tree(tmp_path))
    for _ in range(2):
        report = node.run(MINUTE)
        assert {gpu.pci: sorted(gpu.rails) for gpu in report.gpus} == expect["rails"]
        assert (report.healthy, [finding.code for finding in report.findings]) == (
            expect["healthy"],
            expect["findings"],
        )
        node.reboot(uptime=MINUTE)
