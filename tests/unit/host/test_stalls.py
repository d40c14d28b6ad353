"""A file in sysfs whose read never returns, played by a FIFO."""

import json
import os

import pytest

from gpurdma.host.scanning import scan
from tests.lab.rig import gpurdma
from tests.lab.shapes import stalling
from tests.lab.sysfs import server

STATE = "class/infiniband/mlx5_0/ports/1/state"


@pytest.fixture
def tree(tmp_path):
    return server(tmp_path, gpus=2)


def test_it_costs_only_its_own_port_and_is_read_again_once_it_answers(tree):
    with stalling(tree.sys / STATE):
        seen = scan(tree.root, read_timeout=1)
        assert [(nic.port_error, nic.active) for nic in seen.nics] == [("ETIMEDOUT", None), (None, True)]
        assert seen.host.stalled_files == [str((tree.sys / STATE).resolve()).removeprefix(str(tree.root))]
        # A second scan does not wait for it again.
        assert scan(tree.root, read_timeout=3600) == seen
    seen = scan(tree.root)
    assert (seen.nics[0].active, seen.host.stalled_files) == (True, None)


@pytest.mark.parametrize("command", [["topo"], ["probe", "--timeout=2s"]])
def test_a_command_ends_and_names_the_file(tree, command):
    (tree.sys / STATE).unlink()
    os.mkfifo(tree.sys / STATE)
    status = json.loads(gpurdma(*command, "--root", tree.root, "-o", "json").stdout)["status"]
    findings = {finding["code"]: finding for finding in status["findings"]}
    assert findings["NicFaulty"]["devices"] == ["mlx5_0"]
    assert "mlx5_0/ports/1/state" in findings["SysfsStalled"]["message"]


def test_a_counter_that_the_api_server_would_refuse_stands_at_its_bound(tree):
    tree.file("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", str(2**63))
    assert scan(tree.root).nics[0].error_counters == {"symbol_error": 2**53 - 1}
