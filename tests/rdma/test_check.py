"""A check between three real agents in a guest. `make test-fabric` goes through the other faults."""

import pytest

from tests.lab.guest import require_guest
from tests.lab.guest_fabric import MBPS, GuestFabric, black_hole, blame


@pytest.mark.timeout(900)
def test_two_nodes_pass_at_their_rate_and_the_third_is_blamed_for_its_black_hole(tmp_path):
    require_guest()
    with GuestFabric(tmp_path, nodes=3, rails=1) as fabric:
        fabric.start()
        with fabric.broken(black_hole("n1r0")):
            code, status = fabric.check()
        assert "Traceback" not in fabric.logs()
    assert (code, blame(status)) == (1, [("PeerUnreachable", ["node-1"], ["n1r0"])])
    # Three rounds join each pair of three nodes. A guest that loses the CPU may need one repeat.
    assert status["rounds"] <= 4
    rate = pytest.approx(MBPS / 1000, rel=0.15)
    assert [(node["result"], node["rails"][0].get("gbps")) for node in status["results"]] == [
        ("Passed", rate),
        ("Failed", None),
        ("Passed", rate),
    ]
