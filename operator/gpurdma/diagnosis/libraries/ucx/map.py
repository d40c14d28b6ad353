"""UCX's list of devices. Among those it finds each GPU's nearest by itself."""

from collections.abc import Iterator

from gpurdma.diagnosis.libraries.row import HOST_NAMES, Row
from gpurdma.diagnosis.libraries.rules import port_names
from gpurdma.diagnosis.libraries.wiring import Wiring, all_ports


def device_map(wired: Wiring) -> Iterator[Row]:
    """Give the list of rails."""
    message = f"This keeps it to the NICs that have passed with a GPU. But {HOST_NAMES}."
    yield Row(
        "ucx", "all", "", message, {"UCX_NET_DEVICES": port_names(all_ports(wired))}, host_only=HOST_NAMES
    )
