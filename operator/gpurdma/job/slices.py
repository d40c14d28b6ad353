"""What DRA drivers publish of a node's NICs, held against the node's report."""

from collections.abc import Iterable, Sequence

from gpurdma.model.observations import has_worked
from gpurdma.model.resource import Status
from gpurdma.model.slices import Device
from gpurdma.model.text import natural

DRANET = "dra.net"


def nic_drivers(devices: Iterable[Device], status: Status) -> set[str]:
    """Name the drivers that publish one of a node's NICs."""
    addresses = {nic.pci for nic in status.known_nics}
    return {device.driver for device in devices if device.driver == DRANET or device.pci in addresses}


def without_rdma(devices: Sequence[Device]) -> set[str]:
    """Give the PCI addresses at which every device is said to have no RDMA."""
    return {each.pci for each in devices} - {each.pci for each in devices if not each.denies_rdma}


def denied_rails(devices: Sequence[Device], status: Status) -> list[str]:
    """Name the rails that have passed the probe's own transfer, and are published without RDMA.

    That may be true of a NIC which a pod has taken, so such a one is left out.
    """
    addresses = without_rdma(devices)
    rails = {name for gpu in status.known_gpus for name in gpu.rail_names}
    passed = [nic for nic in status.known_nics if has_worked(nic.control) and not nic.hidden]
    return sorted((nic.name for nic in passed if nic.name in rails and nic.pci in addresses), key=natural)
