"""PCI layouts captured on real servers, where a checkout has them beside it."""

import json
import subprocess
import sys

import pytest

from tests.lab.rig import gpurdma
from tests.lab.tools import ROOT

MACHINES = ROOT.parent / "shared" / "machines"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="needs ../shared/machines"))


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
    for pair in status["pairs"]:
        is_rail = pair["nic"] in expect["rails"][pair["gpu"]]
        assert pair["distance"] == expect.get(
            "railDistance" if is_rail else "otherDistance", pair["distance"]
        )
    assert [finding["code"] for finding in status["findings"]] == expect["findings"]
    addresses = {line[:18] for file in tmp_path.rglob("resource") for line in file.read_text().splitlines()}
    for address in {int(text, 16) for text in addresses} - {0}:
        assert f"{address:x}" not in done.stdout
        assert str(address) not in done.stdout
