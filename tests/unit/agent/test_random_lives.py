"""Seeded mixtures of everything that can befall a node."""

from random import Random

import pytest

from gpurdma.model.resource import Spec
from tests.lab.agent_simulation import HOUR, Simulation, failure
from tests.lab.shapes import function
from tests.lab.sysfs import gpu_address, server

GPUS = [gpu_address(0), gpu_address(1)]
NICS = [f"mlx5_{n}" for n in range(4)]


@pytest.mark.parametrize("seed", range(8))
def test_no_label_outruns_the_truth_and_the_truth_arrives(tmp_path, seed):
    random, node = Random(seed), Simulation(server(tmp_path, 2, 2), seed)
    down, broken, hanging, lost = set(), set(), set(), set()

    def script(gpu, test, nic):
        if test == "dmabuf" and nic in hanging:
            return failure("register", "Timeout")
        return (
            failure("write", "IBV_WC_LOC_PROT_ERR")
            if test in ("dmabuf", "peermem") and nic in broken
            else None
        )

    def new_driver():
        node.tree.nvidia_driver(f"580.{random.getrandbits(20)}.1")
        broken.clear()
        broken.update(random.sample(NICS, random.choice([0, 0, 1])))

    def toggle(among, choices):
        among.symmetric_difference_update([random.choice(choices)])

    def show():
        for nic in NICS:
            node.tree.port(nic, active=nic not in down)
        for gpu in GPUS:
            (function(node.tree, gpu) / "config").write_bytes(b"\xff" * 8 if gpu in lost else bytes(8))

    events = [
        lambda: down.clear() if down else down.add(random.choice(NICS)),
        lambda: toggle(hanging, NICS),
        lambda: toggle(node.busy, GPUS),
        lambda: setattr(node, "spec", Spec(probe_request=str(node.now), paused=random.random() < 0.2)),
        lambda: lost.clear() if lost else lost.add(random.choice(GPUS)),
        node.restart,
        new_driver,
    ]
    node.script = script
    node.run()
    for _ in range(40):
        opened = len(node.opened)
        random.choice(events)()
        show()
        report = node.run(random.choice([1, 40, 700]))
        assert not ((down or broken or lost) and report.path in ("dmabuf", "peermem"))
        assert not node.busy & {gpu for _, gpu in node.opened[opened:]}

    for faults in (down, hanging, lost, node.busy):
        faults.clear()
    show()
    node.spec = Spec()
    assert node.run(HOUR).path == ("partial" if broken else "dmabuf")
