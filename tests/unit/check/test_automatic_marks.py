"""Whom automatic checks mark, over the real planning, pairing and blame."""

from itertools import pairwise
from random import Random

import pytest

from tests.lab.imagined_cluster import ImaginedCluster
from tests.lab.imagined_fabric import Fabric, fleet

HOUR = 3600
FAULTS = ("black hole", "small MTU", "corrupts")


def booted(sizes, rails, random=None):
    """Fabrics of these sizes that were never joined. With `random`, no name tells a node's fabric."""
    fabrics = [index for index, size in enumerate(sizes) for _ in range(size)]
    if random:
        random.shuffle(fabrics)
    members = fleet(len(fabrics), gpus=rails, mode="reach")
    fabric_of = {member.name: fabric for member, fabric in zip(members, fabrics, strict=True)}
    cluster = ImaginedCluster(members, Fabric(apart=lambda one, other: fabric_of[one] != fabric_of[other]))
    cluster.fabric_of = fabric_of
    cluster.fabrics = [
        [name for name in fabric_of if fabric_of[name] == index] for index in range(len(sizes))
    ]
    cluster.boot()
    return cluster


@pytest.mark.parametrize("seed", range(40))
def test_no_layout_of_fabrics_zones_and_dying_jobs_marks_a_sound_node(seed):
    random = Random(seed)
    sizes = [random.choice([1, 1, 2, 2, 3, 4, 7, 12]) for _ in range(random.randint(2, 4))]
    cluster = booted(sizes, random.choice([1, 2]), random)
    for host in cluster.hosts.values():
        host.zone = random.choice("aab") if seed % 2 else ""
    for _ in range(5):
        job = random.sample(list(cluster.hosts), random.randint(1, len(cluster.hosts)))
        cluster.ask(job)
        cluster.wait(3 * HOUR, step=1.5 * HOUR)
    assert cluster.ever_marked == set()
    assert all(len({cluster.hosts[name].zone for name in one.nodes}) == 1 for _, one in cluster.made[-3:])


def test_a_node_that_has_passed_in_its_own_fabric_is_not_marked_among_strangers():
    cluster = booted([2, 4], rails=1)
    assert cluster.hosts["gpu-0"].passed
    cluster.hosts["gpu-1"].zone = "out of reach"
    cluster.ask(["gpu-0"])
    cluster.wait(HOUR)
    assert cluster.hosts["gpu-0"].last.failures > 1
    assert cluster.ever_marked == set()


@pytest.mark.parametrize("seed", range(16))
def test_nobody_is_marked_when_half_of_a_fabric_is_moved_to_another(seed):
    random = Random(seed)
    size = random.choice([8, 16, 30])
    cluster = booted([size, 6], random.choice([1, 2]))
    cluster.wait(12 * HOUR, step=3 * HOUR)
    moved = random.sample(cluster.fabrics[0], size // 2)
    cluster.fabric_of |= dict.fromkeys(moved, 1)
    cluster.ask(moved, "Boot")
    cluster.settle()
    cluster.wait(12 * HOUR, step=HOUR)
    assert cluster.ever_marked == set()


@pytest.mark.parametrize("seed", range(24))
def test_a_node_that_is_moved_alone_finds_its_new_fabric_and_is_never_marked(seed):
    random = Random(seed)
    sizes = [random.choice([8, 16, 30, 60]), random.choice([1, 2, 3, 6])]
    cluster = booted(sizes, random.choice([1, 2]), random if seed % 2 else None)
    cluster.wait(12 * HOUR, step=3 * HOUR)
    moved = random.choice(cluster.fabrics[0])
    cluster.fabric_of[moved] = 1
    cluster.ask([moved], "Boot")
    cluster.wait(3 * HOUR, step=HOUR)
    assert cluster.ever_marked == set()
    assert cluster.hosts[moved].last.partners_at("0.0")[0] in cluster.fabrics[1]


@pytest.mark.parametrize("seed", range(16))
def test_the_nodes_of_twenty_other_fabrics_do_not_hide_a_bad_rail(seed):
    random = Random(seed)
    sizes = [random.choice([4, 5, 9]), *(random.choice([1, 1, 2, 4]) for _ in range(20))]
    cluster = booted(sizes, random.choice([1, 2]))
    cluster.wait(6 * HOUR, step=3 * HOUR)
    # A node gets a second check only once in ten minutes.
    cluster.now += 601
    bad = random.choice(cluster.fabrics[0])
    cluster.fabric.faults[bad, "mlx5_0"] = "black hole"
    cluster.ask([bad], "RailUp")
    cluster.settle()
    assert (cluster.marks, cluster.ever_marked) == ({bad: ["mlx5_0"]}, {bad})


def test_a_node_whose_agent_has_seen_errors_is_marked_by_its_first_check():
    cluster = booted([40], rails=2)
    cluster.fabric.faults["gpu-13", "mlx5_0"] = "black hole"
    cluster.made.clear()
    cluster.ask(["gpu-13"])
    cluster.settle()
    assert (cluster.marks, len(cluster.made)) == ({"gpu-13": ["mlx5_0"]}, 1)


@pytest.mark.parametrize("seed", range(60))
def test_one_bad_rail_among_four_or_more_joined_nodes_is_marked_alone_and_at_once(seed):
    random = Random(seed)
    rails = random.choice([1, 1, 2, 4])
    others = random.choice([[], [], [1], [2, 5]])
    cluster = booted([random.choice([4, 4, 5, 9, 40]), *others], rails, random if seed % 2 else None)
    cluster.wait(48 * HOUR if others and seed % 2 else HOUR, step=3 * HOUR)
    joined = cluster.fabrics[0]
    bad = random.choice(joined)
    nic = f"mlx5_{random.randrange(rails)}"
    cluster.fabric.faults[bad, nic] = random.choice(FAULTS)

    cluster.ask(random.choice([[bad], joined, cluster.hosts[bad].last.partners_at("0.0")[:2]]))
    cluster.settle()

    assert cluster.marks == {bad: [nic]}
    assert cluster.ever_marked == {bad}


@pytest.mark.parametrize("rails", [1, 2])
def test_a_bad_rail_that_nobody_asks_about_is_marked_within_the_interval(rails):
    cluster = booted([40], rails)
    cluster.fabric.faults["gpu-13", "mlx5_0"] = "black hole"
    cluster.wait(6 * HOUR + 600)
    assert cluster.marks == {"gpu-13": ["mlx5_0"]}


@pytest.mark.parametrize(("rails", "marks"), [(1, {}), (2, {"gpu-2": ["mlx5_0"]})])
def test_a_rail_that_never_passed_is_marked_only_if_its_nodes_other_rails_pass(rails, marks):
    cluster = ImaginedCluster(fleet(5, gpus=rails, mode="reach"), Fabric({("gpu-2", "mlx5_0"): "black hole"}))
    cluster.ask(cluster.hosts, "Boot")
    cluster.wait(HOUR)
    assert cluster.marks == marks


def test_a_failure_that_does_not_repeat_marks_nobody():
    class Blip(Fabric):
        failures = 4

        def send(self, node, end, peer):
            is_hit = ("gpu-1", "mlx5_0") in ((node, end.nic), peer) and self.failures > 0
            self.failures -= is_hit
            self.faults = {("gpu-1", "mlx5_0"): "black hole"} if is_hit else {}
            return super().send(node, end, peer)

    cluster = booted([4], rails=2)
    cluster.fabric = Blip()
    cluster.ask(["gpu-1"])
    cluster.settle()
    assert (cluster.fabric.failures, cluster.ever_marked) == (0, set())


@pytest.mark.parametrize("nodes", [4, 9])
@pytest.mark.parametrize("sound_sends", range(4))
def test_a_rail_that_breaks_during_a_check_is_marked_without_being_asked_again(nodes, sound_sends):
    class Breaking(Fabric):
        sends = 0

        def send(self, node, end, peer):
            self.sends += ("gpu-2", "mlx5_0") in ((node, end.nic), peer)
            self.faults = {("gpu-2", "mlx5_0"): "black hole"} if self.sends > sound_sends else {}
            return super().send(node, end, peer)

    cluster = booted([nodes], rails=2)
    cluster.fabric = Breaking()
    cluster.ask(["gpu-1"])
    cluster.settle()
    assert (cluster.marks, cluster.ever_marked) == ({"gpu-2": ["mlx5_0"]}, {"gpu-2"})


def test_two_nodes_that_only_fail_with_each_other_are_not_marked_and_bring_no_storm():
    cluster = booted([4], rails=2)
    cluster.fabric.apart = lambda one, other: {one, other} == {"gpu-1", "gpu-2"}
    cluster.made.clear()
    cluster.ask(["gpu-1"])
    cluster.wait(24 * HOUR)
    assert cluster.ever_marked == set()
    assert len(cluster.made) < 20


def test_a_marked_node_is_tried_less_and_less_often_and_its_mark_goes_after_the_repair():
    cluster = booted([6], rails=2)
    cluster.settings = type(cluster.settings)(interval=1000 * HOUR)
    cluster.fabric.faults["gpu-1", "mlx5_1"] = "small MTU"
    cluster.made.clear()
    cluster.ask(["gpu-1"])
    cluster.settle()
    cluster.wait(3 * HOUR, step=60)
    times = [time for time, _ in cluster.made]
    assert [round((later - time) / 600) for time, later in pairwise(times)] == [
        1,
        2,
        4,
        8,
    ]
    cluster.fabric.faults.clear()
    cluster.wait(3 * HOUR)
    assert cluster.marks == {}


def test_the_nodes_of_a_switch_that_drops_everything_are_all_marked():
    cluster = booted([30], rails=2)
    cut_off = [f"gpu-{number}" for number in range(10, 18)]
    cluster.fabric.faults = {(name, "mlx5_1"): "black hole" for name in cut_off}
    cluster.ask(cluster.hosts)
    cluster.wait(HOUR)
    assert cluster.marks == {name: ["mlx5_1"] for name in cut_off}
