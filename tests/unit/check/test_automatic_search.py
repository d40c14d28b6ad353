"""How automatic checks tell a dead rail from one whose fabric is smaller than that of its node's other rails."""

from random import Random

import pytest

from gpurdma.check.automatic.candidates import LinkCheckSettings
from gpurdma.check.runner.fleet import Fleet
from tests.lab.imagined_cluster import START, Host, ImaginedCluster
from tests.lab.imagined_fabric import Fabric, fleet

HOUR = 3600
FAULTS = ("black hole", "small MTU", "corrupts")


def booted_in_racks(sizes, random, fault=None):
    """mlx5_0 joins all nodes, and the other rails join only those of a rack. No name tells a node's rack.

    `fault` is on mlx5_1 of one node of the first rack from the start.
    """
    racks = [index for index, size in enumerate(sizes) for _ in range(size)]
    random.shuffle(racks)
    rails = random.choice([2, 3])
    members = fleet(len(racks), gpus=rails, mode="reach")
    cluster = ImaginedCluster(members)
    for member, rack in zip(members, racks, strict=True):
        for rail in range(1, rails):
            cluster.fabric.cabled_to[member.name, f"mlx5_{rail}"] = f"switch {rail} of rack {rack}"
    cluster.first_rack = [member.name for member, rack in zip(members, racks, strict=True) if rack == 0]
    if fault:
        cluster.fabric.faults[cluster.first_rack[0], "mlx5_1"] = fault
    cluster.boot()
    return cluster


@pytest.mark.parametrize("seed", range(24))
def test_rails_that_join_fewer_nodes_than_the_others_mark_nobody(seed):
    random = Random(seed)
    sizes = [random.choice([2, 2, 3, 4, 7, 12]) for _ in range(random.randint(2, 5))]
    cluster = booted_in_racks([*sizes, 70] if seed % 8 == 0 else sizes, random)
    for _ in range(4):
        cluster.ask(random.sample(list(cluster.hosts), random.randint(1, len(cluster.hosts))))
        cluster.wait(3 * HOUR, step=1.5 * HOUR)
    assert cluster.ever_marked == set()
    assert all(len(host.passed) == len(host.member.rails) for host in cluster.hosts.values())


@pytest.mark.parametrize("seed", range(16))
def test_a_bad_rail_in_one_of_such_racks_is_marked_alone(seed):
    random = Random(seed)
    sizes = [random.choice([4, 5, 9]), *(random.choice([2, 3, 8]) for _ in range(random.randint(1, 3)))]
    fault = random.choice(FAULTS)
    is_from_the_start = seed % 2
    cluster = booted_in_racks(sizes, random, fault if is_from_the_start else None)
    cluster.wait(12 * HOUR, step=HOUR)
    bad = cluster.first_rack[0]
    if not is_from_the_start:
        cluster.fabric.faults[bad, "mlx5_1"] = fault
        cluster.ask([bad])
        cluster.settle()
    assert cluster.marks == {bad: ["mlx5_1"]}
    assert cluster.ever_marked == {bad}


@pytest.mark.parametrize(("nodes", "within"), [(200, 0), (1000, HOUR)])
def test_a_new_nodes_dead_rail_is_marked_in_a_large_pool_without_a_storm(nodes, within):
    *members, new = fleet(nodes, gpus=2, mode="reach")
    cluster = ImaginedCluster(members, Fabric({(new.name, "mlx5_1"): "black hole"}))
    cluster.settings = type(cluster.settings)(interval=1000 * HOUR)
    cluster.boot()
    cluster.made.clear()
    cluster.hosts[new.name] = Host(new)
    cluster.ask([new.name], "Boot")
    cluster.settle()
    cluster.wait(within)
    assert cluster.marks == {new.name: ["mlx5_1"]}
    assert sum(len(check.nodes) for _, check in cluster.made) < 100


def test_a_rail_is_not_marked_while_the_only_nodes_that_it_has_passed_with_are_away():
    cluster = booted_in_racks([4, 6], Random(1))
    cluster.wait(12 * HOUR, step=HOUR)
    left, *away = cluster.first_rack
    for name in away:
        cluster.hosts[name].zone = "away"
    cluster.wait(12 * HOUR, step=HOUR)
    assert cluster.hosts[left].last.failures > 1
    assert cluster.ever_marked == set()


def test_the_first_node_of_a_new_rack_loses_its_mark_as_soon_as_the_second_boots():
    first, *members, second = fleet(42, gpus=2, mode="reach")
    fabric = Fabric(cabled_to={(node.name, "mlx5_1"): "the new rack's switch" for node in (first, second)})
    cluster = ImaginedCluster([first, *members], fabric)
    cluster.boot()
    assert cluster.marks == {first.name: ["mlx5_1"]}
    cluster.hosts[second.name] = Host(second)
    cluster.ask([second.name], "Boot")
    cluster.settle()
    assert (cluster.marks, cluster.ever_marked) == ({}, {first.name})


def test_while_agents_start_one_by_one_only_a_dead_rail_is_marked_and_only_afterwards():
    members = fleet(16, gpus=2, mode="reach")
    racks = {(node.name, "mlx5_1"): f"rack {index // 4}" for index, node in enumerate(members)}
    cluster = ImaginedCluster([], Fabric({("gpu-5", "mlx5_1"): "black hole"}, cabled_to=racks))
    cluster.are_more_coming = True
    for member in members:
        cluster.hosts[member.name] = Host(member)
        cluster.ask([member.name], "Boot")
        cluster.wait(5, step=5)
    assert cluster.ever_marked == set()
    cluster.are_more_coming = False
    cluster.wait(HOUR)
    assert (cluster.marks, cluster.ever_marked) == ({"gpu-5": ["mlx5_1"]}, {"gpu-5"})


def test_a_gpu_node_is_awaited_until_it_reports_and_for_ten_minutes_at_most():
    clock = [START]
    known = Fleet(LinkCheckSettings(), lambda: clock[0])

    def add(name, resource):
        known.put_node({"metadata": {"name": name, "uid": name}, "status": {"capacity": {resource: "8"}}})
        return known.awaits_reports()

    assert (add("control", "cpu"), add("first", "nvidia.com/gpu")) == (False, True)
    heartbeat = {"time": "2027-01-15T08:00:00Z", "fieldsV1": {"f:status": {"f:lastHeartbeatTime": {}}}}
    known.put_report({"metadata": {"name": "first", "managedFields": [heartbeat]}})
    assert (known.awaits_reports(), add("without-an-agent", "amd.com/gpu")) == (False, True)
    clock[0] += 601
    assert not add("without-an-agent", "amd.com/gpu")
