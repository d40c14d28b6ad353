"""Nodes with any number of NICs, in each of the states that make the rules compare one NIC with the others."""

from collections.abc import Callable

from gpurdma.model.observations import Nic
from gpurdma.model.resource import Status
from tests.lab.reports import changed, failed, healthy, timed

GPUS = 4
REFUSED = failed("register", "EPROTONOSUPPORT")


def _sound(nics: int) -> Status:
    return healthy(GPUS, nics // GPUS)


def _every_other(status: Status, change: Callable[[Nic], Nic]) -> Status:
    """Change half of the NICs, and leave the choice of rails to the rules."""
    nics = [change(nic) if index % 2 else nic for index, nic in enumerate(status.known_nics)]
    return changed(status, gpu={"rails": None}).but(nics=nics)


def _down(nic: Nic) -> Nic:
    return nic.but(active=False)


def _down_and_of_its_own_model(nic: Nic) -> Nic:
    return nic.but(active=False, device_id=nic.name)


def _far(nics: int) -> Status:
    return changed(_sound(nics), gpu={"nvlink": True}, pair={"distance": "SYS"})


def _virtual(nics: int) -> Status:
    return changed(_far(nics), host={"virtual_topology": True})


def _refused(nics: int) -> Status:
    return changed(_sound(nics), pair={"dmabuf": REFUSED, "peermem": failed("register", "EFAULT")})


NODES: dict[str, Callable[[int], Status]] = {
    "sound": lambda nics: timed(_sound(nics), 380),
    "refusing": _refused,
    "half down": lambda nics: _every_other(_sound(nics), _down),
    "half down, all unlike": lambda nics: _every_other(_sound(nics), _down_and_of_its_own_model),
    "half slow": lambda nics: _every_other(
        _sound(nics), lambda nic: nic.but(gbps=100, device_id="15b3:101d")
    ),
    "far": _far,
    "far, half down": lambda nics: _every_other(_far(nics), _down),
    "virtual, half down": lambda nics: _every_other(_virtual(nics), _down_and_of_its_own_model),
}
"""Each makes a node with this many NICs."""
