"""Mooncake's map: for each place in memory, the NICs to prefer and those to fall back on."""

import json
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.row import HOST_NAMES, Row
from gpurdma.diagnosis.libraries.rules import device_names
from gpurdma.diagnosis.libraries.wiring import BY_INDEX, Wiring, all_ports, in_pci_order, port_of


def _topology(wired: Wiring) -> str:
    """Write what Topology::parse reads. A GPU falls back on no other NIC, as only its rails were tried with it."""
    matrix: dict[str, list[list[str]]] = {}
    for each in wired:
        kind = "hip" if each.gpu.vendor == "amd" else "cuda"
        matrix[f"{kind}:{each.index}"] = [list(dict.fromkeys(port_of(nic).device for nic in each.rails)), []]
    numa_of = {port_of(nic).device: nic.numa or 0 for each in wired for nic in each.rails}
    for numa in sorted(set(numa_of.values())):
        near = [device for device in numa_of if numa_of[device] == numa]
        matrix[f"cpu:{numa}"] = [near, [device for device in numa_of if device not in near]]
    return json.dumps(matrix, separators=(",", ":"))


def device_map(wired: Wiring) -> Iterator[Row]:
    """Give the list of rails, and the map of each GPU to its own."""
    yield Row(
        "mooncake",
        "0.3.12 and later",
        "",
        f"This keeps it to the NICs that have passed with a GPU. But {HOST_NAMES}.",
        {"MC_TE_FILTERS": device_names(all_ports(wired))},
        host_only=HOST_NAMES,
    )
    yield Row(
        "mooncake",
        "all",
        "",
        "This gives each GPU the NICs that have passed with it. Mooncake reads it from a file: write"
        " MOONCAKE_TOPOLOGY to one, and name that in MC_CUSTOM_TOPO_JSON.",
        {"MOONCAKE_TOPOLOGY": _topology(wired), **in_pci_order(wired)},
        host_only=BY_INDEX,
    )
