"""What lies between a GPU and a NIC: how far it is, which bridges redirect it, and which links it crosses."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpurdma.host import config_space, links
from gpurdma.host.files import entries
from gpurdma.host.pci import Function, Functions, real_bridges
from gpurdma.model.observations import Pair
from gpurdma.model.vocabulary import DISTANCES, Distance

_REQUEST_REDIRECT = 0x04
_COMPLETION_REDIRECT = 0x08
_EGRESS_CONTROL = 0x20
_DIRECT_TRANSLATED = 0x40
_NESTED_SWITCHES = (("1000:c010:1000:a", "1000:c010:1000:a"), ("1000:c030:1000:0", "1000:c030:1000:1"))
"""The outer and the inner switch of Broadcom's Gen4 and Gen5 chips, as NCCL's graph/topo.cc knows them."""


def _shared_bridges(one: Function, other: Function) -> int:
    """Count the bridges that lie above both functions."""
    count = 0
    for mine, theirs in zip(one.bridges, other.bridges, strict=False):
        if mine != theirs:
            break
        count += 1
    return count


class Way(NamedTuple):
    """The PCIe links of one rail, each by the port at its upper end."""

    ends: frozenset[str]
    """The slots of the GPU and of the NIC."""
    between: tuple[str, ...]
    """Those that its bytes must cross."""
    above: tuple[str, ...]
    """Those from its switch up to the CPU, the nearest first. Its bytes cross them only if they are redirected."""


def way_between(gpu: Function, functions_of_nic: Sequence[Function]) -> Way:
    """Find the way from a GPU to the nearest of a NIC's functions."""
    nic = max(functions_of_nic, key=lambda function: _shared_bridges(gpu, function))
    # The root port comes first, and then each switch's upstream and downstream port.
    to_gpu = gpu.bridges[::2]
    to_nic = nic.bridges[::2]
    shared = [port for port in to_gpu if port in to_nic]
    between = [port for port in (*to_gpu, *to_nic) if port not in shared]
    return Way(frozenset((gpu.slot, nic.slot)), tuple(between), tuple(reversed(shared)))


def shared_link(way: Way, loaded: Iterable[Way]) -> tuple[str | None, bool]:
    """Name a link that a rail shares with one that can run beside it, and say whether both must cross it."""
    others = [other for other in loaded if other.ends.isdisjoint(way.ends)]
    crossed = {port for other in others for port in other.between}
    if port := next((port for port in way.between if port in crossed), None):
        return port, True
    reached = crossed.union(*(other.above for other in others))
    return next((port for port in (*way.between, *way.above) if port in reached), None), False


class Topology:
    """A node's PCI tree. Each bridge and each link is read once, however many pairs cross it."""

    def __init__(self, root: str, functions: Functions) -> None:
        self._functions = functions
        self._numa_nodes = sum(
            bool(re.fullmatch(r"node\d+", name)) for name in entries(f"{root}/sys/devices/system/node")
        )
        self._acs: dict[str, int | None] = {}
        self._links: dict[tuple[str, bool], links.Trained | None] = {}

    def pair(self, gpu: Function, name: str, nic: Function, data_direct: Function | None) -> Pair:
        """Describe the way between a GPU and a NIC, which ends at the NIC's Data Direct function if that is nearer."""
        ways = [(self._distance(gpu, end), end) for end in (nic, data_direct) if end]
        distance, end = min(ways, key=lambda way: DISTANCES.index(way[0]))
        shared = _shared_bridges(gpu, end)
        # The GPU's and the NIC's own links are told with those devices.
        of_gpu = self._link(gpu, slows_when_idle=True)
        of_end = self._link(end, slows_when_idle=False)
        above_gpu = self._uplinks(gpu, shared, gpu.vendor)
        above_end = self._uplinks(end, shared, None)
        carrying = [link for link in (of_gpu, *above_gpu) if link and not link.only_controls]
        carrying += filter(None, (of_end, *above_end))
        between = above_gpu + above_end
        if end is data_direct:
            between.append(of_end)
        return Pair(
            gpu=gpu.address,
            nic=name,
            distance=distance,
            nested_switches=True if distance == "PXB" and self._share_a_chip(gpu, end) else None,
            acs_redirect=self._redirecting(gpu, end, shared),
            degraded_links=[link.degraded for link in between if link and link.degraded] or None,
            pcie_gbps=min((link.gbps for link in carrying), default=None),
        )

    def _distance(self, one: Function, other: Function) -> Distance:
        """Name what lies between two functions, as nvidia-smi does."""
        if shared := _shared_bridges(one, other):
            deepest = max(len(one.bridges), len(other.bridges))
            return "PIX" if deepest - shared <= 1 else "PXB"
        if one.host_bridge and one.host_bridge == other.host_bridge:
            # A flat VM puts every device on one bus, and may still say that they are on different CPUs.
            return "PHB" if None in (one.numa, other.numa) or one.numa == other.numa else "SYS"
        if one.numa is None or other.numa is None:
            one_cpu = self._numa_nodes == 1 or (self._numa_nodes == 0 and one.numa == other.numa)
            return "NODE" if one_cpu else "SYS"
        return "NODE" if one.numa == other.numa else "SYS"

    def _share_a_chip(self, one: Function, other: Function) -> bool:
        """Say whether two functions hang off one chip, where a Broadcom switch shows as several nested ones."""
        return self._nearest_chip(one) == self._nearest_chip(other)

    def _nearest_chip(self, function: Function) -> str | None:
        """Name the switch that a function hangs off, or the outer one if that is an inner one of a Broadcom chip."""
        upstream_ports = function.bridges[1::2]
        if len(upstream_ports) > 1:
            outer, inner = (self._functions.get(address) for address in upstream_ports[-2:])
            if outer and inner and (outer.model, inner.model) in _NESTED_SWITCHES:
                return outer.address
        return upstream_ports[-1] if upstream_ports else None

    def _link(self, below: Function, *, slows_when_idle: bool) -> links.Trained | None:
        """Describe the link above a function."""
        key = below.address, slows_when_idle
        if key not in self._links:
            self._links[key] = links.trained(below, self._functions, slows_when_idle=slows_when_idle)
        return self._links[key]

    def _uplinks(self, device: Function, shared: int, gpu_vendor: int | None) -> list[links.Trained | None]:
        """List the links of the switches above a device and below the shared one, whose own uplink is not crossed."""
        # The root port comes first, and then each switch's upstream and downstream port, so upstream ones are odd.
        first = shared if shared % 2 else shared + 1
        addresses = device.bridges[first::2]
        upstream_ports = [self._functions[address] for address in addresses if address in self._functions]
        # A switch on a GPU's own board slows down with the GPU.
        return [self._link(port, slows_when_idle=port.vendor == gpu_vendor) for port in upstream_ports]

    def _control(self, bridges: Sequence[str]) -> int | None:
        """Read the ACS of the first of these bridges: 0 if there is none, and None if it cannot be read."""
        if not bridges:
            return 0
        if bridges[0] not in self._functions:
            return None
        if bridges[0] not in self._acs:
            self._acs[bridges[0]] = config_space.acs_control(self._functions[bridges[0]].path)
        return self._acs[bridges[0]]

    def _redirecting(self, gpu: Function, nic: Function, shared: int) -> list[str] | None:
        """Find the bridges that redirect a pair's traffic, or give None if that cannot be read.

        Only the two ports where the paths part can: one turns away the NIC's requests, and the other the GPU's answers.
        """
        to_gpu = gpu.bridges[shared:]
        to_nic = nic.bridges[shared:]
        at_gpu = self._control(to_gpu)
        at_nic = self._control(to_nic)
        if at_nic and at_nic & _DIRECT_TRANSLATED and config_space.uses_ats(nic.path):
            return []
        found = []
        if at_gpu and at_gpu & (_COMPLETION_REDIRECT | _EGRESS_CONTROL):
            found.append(to_gpu[0])
        if at_nic and at_nic & (_REQUEST_REDIRECT | _EGRESS_CONTROL):
            found.append(to_nic[0])
        if not found and None in (at_gpu, at_nic):
            return None
        return sorted(found)

    def is_virtual(self, gpus: Sequence[Function], nics: Sequence[Function]) -> bool:
        """Say whether a VM hides the topology.

        Then no device has a bridge, and the host bridges group nothing: each has one device, or one has all.
        """
        devices = [*gpus, *nics]
        if not gpus or not nics or any(real_bridges(device, self._functions) for device in devices):
            return False
        hosts = {device.host_bridge for device in devices}
        slots = {device.slot for device in devices}
        return len(hosts) == len(slots) or (len(hosts) == 1 and len(gpus) > 1 and len(nics) > 1)
