"""Breaking a device never improves a node's labels, not even across a reboot. Seeded, so a failure repeats."""

import random
from functools import partial

import pytest

from gpurdma.model.labels import labels_for
from gpurdma.model.vocabulary import ROUTES
from tests.lab import shapes
from tests.lab.agent_simulation import Simulation, failure
from tests.lab.sysfs import server

FAILS = failure("write", "IBV_WC_REM_OP_ERR")
SHAPES = {
    "a baseboard": shapes.baseboard,
    "two rails for each GPU": partial(shapes.baseboard, nics_per_gpu=2),
    "a board with no NVSwitch": partial(server, gpus=8),
    "AMD accelerators": partial(server, gpus=8, vendor="amd"),
    "a front end on the switches": shapes.front_end_on_the_switches,
    "Data Direct": shapes.data_direct_tray,
    "switchdev": partial(shapes.data_direct_tray, switchdev=True),
    "a flat VM": shapes.flat_vm,
}


def merit(status):
    """What a selector could prefer, each as a number that is higher when it is better."""
    labels = {name.partition("/")[2]: value for name, value in labels_for(status).items()}
    flags = {name: labels.get(name) == "true" for name in ("capable", "healthy", "dmabuf", "peermem")}
    return flags | {"gpus-capable": status.gpus_capable}


def harms(tree, gpu, nic, failing):
    """Each way to break this GPU or this rail."""
    at, card = shapes.function(tree, gpu.pci), shapes.function(tree, nic.pci)
    port = card / "infiniband" / nic.name / "ports/1"
    files = [at / name for name in ("class", "vendor", "device", "numa_node")]
    files += [card / "class", card / "device", port / "state", port / "rate", port / "link_layer"]
    return {
        "GPU fails": lambda: failing.add(gpu.pci),
        "NIC fails": lambda: failing.add(nic.name),
        "port down": lambda: tree.port(nic.name, active=False, gbps=40),
        "GPU off the bus": lambda: shapes.fall_off(tree, gpu.pci),
        "NIC off the bus": lambda: shapes.fall_off(tree, nic.pci),
        "GPU gone": lambda: shapes.unplug(tree, gpu.pci),
        "NIC gone": lambda: [shapes.unplug(tree, f.name) for f in card.parent.glob(f"{nic.pci[:-1]}?")],
    } | {f"{file.parent.name}/{file.name} unreadable": partial(shapes.spoil, file) for file in files}


@pytest.mark.parametrize("shape", SHAPES)
def test_breaking_a_device_never_improves_the_labels(tmp_path, shape):
    for seed in range(6):
        pick, failing = random.Random(seed), set()
        tree = SHAPES[shape](tmp_path / str(seed))
        node = Simulation(tree)
        node.script = lambda gpu, test, nic, failing=failing: (
            FAILS if test in ROUTES and {gpu, nic} & failing else None
        )
        before = node.run()
        assert before.healthy
        # The same GPU and rail are broken again and again, as only what was failing can seem to get better.
        gpu = pick.choice(before.gpus)
        nic = next(nic for nic in before.nics if nic.name == gpu.rails[0])
        ways = harms(tree, gpu, nic, failing)
        first = ("GPU fails", "NIC fails", "port down")[seed % 3]
        rest = [way for way in ways if way != first]
        # What is gone cannot be broken further.
        order = [
            first,
            *sorted(pick.sample(rest, 4), key=lambda way: (way.endswith("gone"), way != "port down")),
        ]
        for step, way in enumerate(order, 1):
            ways[way]()
            node.reboot()
            after = node.run()
            was, now = merit(before), merit(after)
            assert not [name for name in now if now[name] > was[name]], (order[:step], shapes.summary(after))
            assert not after.healthy
            before = after
            if way.endswith("gone"):
                break
