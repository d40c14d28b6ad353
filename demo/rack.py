"""The demo's check: the real command and operator, with made-up agents on a made-up fabric."""

from tests.lab.control_plane import ControlPlane
from tests.lab.imagined_agents import ImaginedAgents
from tests.lab.imagined_fabric import Fabric
from tests.lab.publishing import publish

RACK = [f"rack9-{number}" for number in range(1, 5)]


def add_rack(plane: ControlPlane) -> ImaginedAgents:
    """Add the rack's nodes. Their agents answer for as long as the result is entered."""
    for name in RACK:
        plane.add_node(name, {"rack": "r9"})
        publish(plane, name, gpus=8)
    return ImaginedAgents(plane, RACK, Fabric({(RACK[2], "mlx5_3"): "small MTU"}))
