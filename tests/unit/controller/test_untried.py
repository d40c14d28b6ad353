"""Which nodes the automatic link checks have missed."""

from datetime import UTC, datetime

import pytest

from gpurdma.controller.labels.views import view_node, view_report
from gpurdma.controller.untried import untried_nodes

HOUR = 3600
NOW = 500 * HOUR
ZONE = "topology.kubernetes.io/zone"


def ago(hours):
    """By a node's clock, which is years off."""
    return datetime.fromtimestamp(10**9 - hours * HOUR, UTC).isoformat()


def passed(hours):
    return {"lastTried": ago(hours), "lastPassed": ago(hours)}


def node(name, *rails, since=100, labels=None, spec=None, network="roce", first_nic=None):
    nics = [{"name": f"mlx5_{number}", "active": True} for number in range(len(rails))]
    nics[0] |= first_nic or {}
    named = [{"nic": nic["name"], **rail} for nic, rail in zip(nics, rails, strict=True)]
    baseline = {"since": ago(since), "rails": named}
    status = {"lastHeartbeatTime": ago(0), "network": network, "nics": nics, "baseline": baseline}
    metadata = {"uid": name, "resourceVersion": "1", "labels": labels}
    report = view_report({"metadata": metadata, "spec": spec, "status": status}, None, NOW)
    return name, view_node({"metadata": metadata}, None, None, NOW, group_by="fabric"), report.links


@pytest.mark.parametrize(
    ("one", "hours"),
    [
        pytest.param(node("a", passed(11), passed(1)), None, id="tried in time"),
        pytest.param(node("a", passed(13), passed(1)), 13, id="one rail missed"),
        pytest.param(node("a", {}, {}, since=11), None, id="a young baseline"),
        pytest.param(node("a", {}, {}, since=13), 13, id="never tried"),
        pytest.param(node("a", {"lastTried": ago(47)}), None, id="has reached nobody, and is tried daily"),
        pytest.param(node("a", {"lastTried": ago(49)}), 49, id="has reached nobody, and was missed"),
        pytest.param(
            node("a", passed(13), passed(1), first_nic={"active": False}), None, id="a port is down"
        ),
        pytest.param(
            node("a", passed(13), passed(1), first_nic={"hidden": True}), None, id="a pod has the NIC"
        ),
        pytest.param(node("a", passed(13), spec={"paused": True}), None, id="paused"),
        pytest.param(node("a", passed(13), network="infiniband"), None, id="alone on its network"),
        pytest.param(node("a", passed(13), labels={ZONE: "b"}), None, id="alone in its zone"),
        pytest.param(node("a", passed(13), labels={"fabric": "b"}), None, id="alone in its group"),
    ],
)
def test_a_node_is_missed_after_two_intervals_if_it_could_have_been_checked(one, hours):
    missed = dict(untried_nodes([one, node("partner", passed(1))], 6 * HOUR, NOW))
    assert missed == ({"a": hours * HOUR} if hours else {})


def test_a_paused_node_is_no_partner():
    nodes = [node("a", passed(13)), node("b", passed(1), spec={"paused": True})]
    assert list(untried_nodes(nodes, 6 * HOUR, NOW)) == []
