"""A seeded mix of changes and faults. GPURDMA_SEED picks another run."""

import os
import random
import time

from tests.lab.api import NODES, REPORTS
from tests.lab.label_history import our_labels
from tests.lab.publishing import publish
from tests.lab.waiting import wait_until_equal

PATHS = {"dmabuf": "dmabuf", "peermem": "peermem", "broken": "none", "partial": "partial", "unknown": None}
DRIVER = "nvidia.com/gpu.deploy.client"
STEPS = 150


class World:
    """Acts on the cluster, and keeps its own account of the path that each node should have."""

    def __init__(self, scene, chance):
        self.scene, self.plane, self.chance = scene, scene.plane, chance
        self.due = {}
        self.ever_due = {}
        self.operator = scene.start("--watch-timeout=2s")

    def expect(self, name, path):
        self.due[name] = path
        self.ever_due[name].add(path)

    def create(self, name):
        uid = self.plane.add_node(name, {"team": name}, [{"key": "gpu", "effect": "NoSchedule"}], "boot")[
            "metadata"
        ]["uid"]
        self.due[name] = None
        self.ever_due[name] = self.ever_due[uid] = {None}

    def report(self, name):
        kind = self.chance.choice(list(PATHS))
        publish(self.plane, name, kind)
        self.expect(name, PATHS[kind])

    def delete_report(self, name):
        if self.plane.get(f"{REPORTS}/{name}"):
            self.plane.request("DELETE", f"{REPORTS}/{name}")
        self.expect(name, None)

    def replace_node(self, name):
        # In this order, as the garbage collector would race with the next report.
        self.delete_report(name)
        self.plane.request("DELETE", f"{NODES}/{name}")
        self.create(name)

    def reboot(self, name):
        self.scene.reboot(name, f"boot-{self.chance.random()}")
        self.expect(name, None)

    def change_driver(self, name):
        self.scene.label(name, {DRIVER: "paused-for-driver-upgrade"})
        time.sleep(0.05)
        self.scene.label(name, {DRIVER: "true"})
        self.report(name)

    def tamper(self, name):
        self.scene.label(
            name, self.chance.choice([{"gpurdma.io/path": "forged"}, {"gpurdma.io/capable": None}])
        )

    def break_watch(self, _):
        path = self.chance.choice([NODES, REPORTS])
        self.scene.proxy.end_watches(path, self.chance.choice([None, 410, 500]))

    def mute_watch(self, _):
        self.scene.proxy.mute_watches(self.chance.choice([NODES, REPORTS]))

    def refuse_some(self, _):
        codes = self.chance.choices([401, 429, 500, 503, None], k=4)
        self.scene.proxy.rule = lambda _: codes.pop() if codes else None

    def kill_operator(self, _):
        self.operator.require_running()
        self.operator.kill()
        self.operator = self.scene.start("--watch-timeout=2s")
        self.operator.await_idle()


def test_labels_converge_to_the_reports(scene):
    scene.kopf_may_end_on = ("lab 4", "lab 5")
    chance = random.Random(int(os.environ.get("GPURDMA_SEED", "1")))
    world, names = World(scene, chance), [f"n{number}" for number in range(12)]
    for name in names:
        world.create(name)
    scene.add("bystander")
    world.operator.await_idle()
    weights = {
        world.report: 45,
        world.tamper: 12,
        world.reboot: 8,
        world.replace_node: 6,
        world.delete_report: 6,
        world.change_driver: 6,
        world.break_watch: 7,
        world.refuse_some: 5,
        world.mute_watch: 3,
        world.kill_operator: 2,
    }

    for step in chance.choices(list(weights), list(weights.values()), k=STEPS):
        step(chance.choice(names))
        time.sleep(chance.uniform(0, 0.05))

    def state(name):
        labels = our_labels(scene.node(name))
        return labels.get("path"), "capable" in labels

    wait_until_equal(
        lambda: {name: state(name) for name in names}, {n: (world.due[n], bool(world.due[n])) for n in names}
    )
    assert scene.history.paths("bystander") == [None, "dmabuf"]
    for name in names:
        for node in scene.history.versions(name):
            assert our_labels(node).get("path") in {"forged", *world.ever_due[node["metadata"]["uid"]]}
            assert node["metadata"]["labels"]["team"] == name
            assert {"key": "gpu", "effect": "NoSchedule"} in node["spec"]["taints"]
