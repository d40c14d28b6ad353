"""Wrong bytes are seen once, and stand for the boot."""

import pytest

from gpurdma.model.resource import Spec
from tests.lab.agent_simulation import HOUR, Simulation, failure
from tests.lab.shapes import function, set_acs
from tests.lab.sysfs import server


def corrupt_once(node, tests=("dmabuf", "peermem")):
    node.script = lambda gpu, test, nic: (
        failure("compare", "Mismatch") if test in tests and nic == "mlx5_0" else None
    )
    node.during_probe = lambda: setattr(node, "script", lambda *_: None)
    node.spec = Spec(probe_request="1")
    return node.run()


@pytest.mark.parametrize("tests", [("dmabuf", "peermem"), ("control",)])
def test_no_good_retry_restart_or_driver_clears_them(node, tests):
    assert corrupt_once(node, tests).reason == "DataCorrupted"
    node.run(12 * HOUR)
    node.restart()
    node.tree.nvidia_driver("590.1.2")
    node.spec = Spec(probe_request="2")
    assert (node.run(HOUR).reason, node.report.healthy) == ("DataCorrupted", False)
    assert node.paths == ["dmabuf", "partial"]
    node.reboot()
    assert node.run().healthy is True


def test_they_fail_only_their_own_path(node):
    report = corrupt_once(node, ["dmabuf"])
    assert (report.path, report.healthy) == ("peermem", False)


def test_those_that_acs_sent_astray_end_with_it(tmp_path):
    node = Simulation(server(tmp_path))
    bridge = function(node.tree, "0000:14:00.0").parent
    set_acs(bridge, 0x1D)
    assert corrupt_once(node).reason == "AcsRedirect"
    set_acs(bridge, 0)
    node.restart()
    assert node.run().healthy is True
