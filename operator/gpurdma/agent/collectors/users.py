"""Collects which pods have a GPU open, what they have registered with NICs, and how much those have sent.

It opens no device. A survey walks the pods' open files and the kernel's dma-bufs, of which there can be any number. So
each look has an allowance of processor time, and a survey that took more is paid for by the next looks, which go
without one.
"""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from gpurdma.agent.collectors.gpu_memory import read_exporters, read_peer_registrations
from gpurdma.agent.collectors.processes import Processes
from gpurdma.agent.collectors.rdma_netlink import Domain, read_domains
from gpurdma.agent.users.readings import NO_POD, Device, Look, Pod, Sent, Survey
from gpurdma.host.files import entries, link_name, read, read_int
from gpurdma.host.pci import ADDRESS
from gpurdma.kubelet.devices import Devices
from gpurdma.kubelet.grants import Grant

log = logging.getLogger(__name__)

SECONDS_A_LOOK: Final = 0.02
"""Two thirds of a millicore, at a look every 30 s."""

_COMPUTE_NODES: Final = {"nvidia-uvm", "kfd"}
"""A GPU's runtime opens one of these. A monitor or a device plugin opens only the GPU's own node."""
_DRA_NAMES: Final = {"nvidia": ("gpu.nvidia.com", "gpu-{}"), "renderD": ("gpu.amd.com", "gpu-0-{}")}
_BYTES_A_COUNT: Final = {
    "counters/port_xmit_data": 4,
    "hw_counters/tx_bytes": 1,
    "hw_counters/sent_pkts": 1024,
}
"""For mlx5, for EFA and bnxt_re, and roughly for soft-RoCE."""
_QUIET_MODULES: Final = {"ib_core", "ib_ipoib", "mlx5_ib", "mlx4_ib", "bnxt_re", "ionic_rdma", "mana_ib"}
"""These hold a domain on any device, and send next to nothing. What IP over InfiniBand sends is counted apart."""


@dataclass
class _Holdings:
    """The device nodes that one pod has open."""

    nodes: set[str] = field(default_factory=set)
    gpu_processes: list[str] = field(default_factory=list)
    is_partly_unread: bool = False


class UserScanner:
    """Looks for the users of one machine, again and again."""

    def __init__(
        self,
        root: Path,
        domains: Callable[[str], list[Domain]] = read_domains,
        processor_time: Callable[[], float] = time.thread_time,
    ) -> None:
        self._root = str(root).rstrip("/")
        self._domains = domains
        self._processor_time = processor_time
        self._processes = Processes(self._root)
        self._gpu_processes: Mapping[str, list[str]] = {}
        self._watched_devices: list[str] = []
        self._debt = 0.0

    def look(self) -> Look:
        """Read the traffic and see which pods have ended. Make a survey too, if the last one is paid for."""
        began = self._processor_time()
        # This comes first, as a probe may be about to start.
        sent = self._read_sent(self._watched_devices)
        survey = self._survey() if self._debt <= 0 else None
        sent |= self._read_sent(set(self._watched_devices) - sent.keys())
        living = {
            uid
            for uid, processes in self._gpu_processes.items()
            if any(self._processes.pod_of(process) == uid for process in processes)
        }
        spent = self._processor_time() - began
        if survey is None and self._debt > 0:
            # Else a node whose counters alone take the allowance would never be surveyed again.
            spent = min(spent, SECONDS_A_LOOK / 2)
        self._debt = max(0, self._debt + spent - SECONDS_A_LOOK)
        return Look(living, sent, survey)

    def _survey(self) -> Survey | None:
        """Make a survey, or give None if a probe or a check of our own has something registered."""
        pod_of = self._processes.pods()
        own_cgroups = self._processes.cgroups("self")
        holdings = self._holdings(pod_of)
        holdings.pop(self._processes.pod_of("self") or NO_POD, None)
        on_gpus = {uid: held for uid, held in holdings.items() if held.gpu_processes}
        self._gpu_processes = {uid: held.gpu_processes for uid, held in on_gpus.items()}
        verbs = {node for held in on_gpus.values() for node in held.nodes if node.startswith("uverbs")}
        in_sight = {node for node in verbs if self._device_of(node)}
        if not in_sight:
            self._watched_devices = []
            return Survey(self._pods(on_gpus, in_sight))
        # The memory is read before its owners, so that whoever has just registered some is among them.
        exporters = read_exporters(self._root)
        peer_registrations = read_peer_registrations(self._root)
        try:
            domains = self._domains(self._root)
        except OSError as error:
            log.debug("RDMA netlink does not answer: %s", error)
            return Survey(self._pods(on_gpus, set()))
        threads = {str(domain.thread) for domain in domains if domain.thread}
        if own_cgroups and any(self._processes.cgroups(thread) == own_cgroups for thread in threads):
            return None
        devices = self._devices(domains, holdings, pod_of)
        self._watched_devices = [device.name for device in devices if device.owners & on_gpus.keys()]
        return Survey(self._pods(on_gpus, in_sight), devices, exporters, peer_registrations)

    def _holdings(self, pod_of: Mapping[str, str]) -> dict[str, _Holdings]:
        holdings: dict[str, _Holdings] = defaultdict(_Holdings)
        for process, uid in pod_of.items():
            if uid == NO_POD:
                continue
            nodes = self._processes.device_nodes(process)
            if nodes is None:
                holdings[uid].is_partly_unread = True
            elif nodes:
                holdings[uid].nodes |= nodes
                if nodes & _COMPUTE_NODES:
                    holdings[uid].gpu_processes.append(process)
        return dict(holdings)

    def _pods(self, on_gpus: Mapping[str, _Holdings], in_sight: Set[str]) -> dict[str, Pod]:
        """Describe each pod. `in_sight` has the verbs nodes whose registrations are known."""
        gpus = Devices(self._root, {})
        pods = {}
        for uid, held in on_gpus.items():
            addresses = {_gpu_behind(node, gpus) for node in held.nodes}
            rdma = {node for node in held.nodes if node.startswith(("uverbs", "cxi"))}
            is_partly_hidden = held.is_partly_unread or not rdma <= in_sight
            pods[uid] = Pod(set(filter(None, addresses)), bool(rdma), is_partly_hidden)
        return pods

    def _device_of(self, node: str) -> str | None:
        """Name the RDMA device behind a verbs node, unless it is in another network namespace."""
        return read(f"{self._root}/sys/class/infiniband_verbs/{node}/ibdev")

    def _devices(
        self, domains: Iterable[Domain], holdings: Mapping[str, _Holdings], pod_of: Mapping[str, str]
    ) -> list[Device]:
        """Describe each device on which a process has a domain in use."""
        owners: dict[str, set[str]] = defaultdict(set)
        serving_the_kernel = set()
        orphaned = set()
        for domain in set(domains):
            if domain.module:
                if domain.module not in _QUIET_MODULES:
                    serving_the_kernel.add(domain.device)
            elif domain.thread and (uid := self._processes.pod_of(str(domain.thread))) is not None:
                owners[domain.device].add(uid)
            else:
                orphaned.add(domain.device)
        if orphaned:
            holders = self._holders(holdings, pod_of)
            for name in orphaned:
                owners[name] |= holders.get(name, {NO_POD})
        return [self._device(name, owners[name], name in serving_the_kernel) for name in sorted(owners)]

    def _holders(self, holdings: Mapping[str, _Holdings], pod_of: Mapping[str, str]) -> dict[str, set[str]]:
        """Find all who have each device open. A domain whose thread has ended may be that of any of them."""
        nodes_of = {uid: held.nodes for uid, held in holdings.items()}
        outside = [process for process, uid in pod_of.items() if uid == NO_POD]
        nodes_of[NO_POD] = {
            node for process in outside for node in self._processes.device_nodes(process) or ()
        }
        holders = defaultdict(set)
        for uid, nodes in nodes_of.items():
            for node in nodes:
                if node.startswith("uverbs") and (name := self._device_of(node)):
                    holders[name].add(uid)
        return holders

    def _device(self, name: str, owners: set[str], serves_the_kernel: bool) -> Device:
        way = os.path.realpath(f"{self._root}/sys/class/infiniband/{name}").split("/")
        function = next(filter(ADDRESS.fullmatch, reversed(way)), None)
        physical = link_name(f"{self._root}/sys/bus/pci/devices/{function}/physfn") if function else None
        return Device(name, function, physical or function, owners, serves_the_kernel)

    def _read_sent(self, devices: Iterable[str]) -> dict[str, Sent]:
        """Read how much each device has sent, where it counts that."""
        sent = {}
        for name in devices:
            folder = f"{self._root}/sys/class/infiniband/{name}"
            ports = [f"{folder}/ports/{number}" for number in entries(f"{folder}/ports")]
            counts = [count for count in map(_sent_by_port, ports) if count is not None]
            if counts:
                is_infiniband = read(f"{ports[0]}/link_layer") == "InfiniBand"
                sent[name] = Sent(sum(counts), _sent_by_ip(folder) if is_infiniband else 0)
        return sent


def _sent_by_port(port: str) -> int | None:
    for file, unit in _BYTES_A_COUNT.items():
        count = read_int(f"{port}/{file}")
        if count is not None:
            return count * unit
    return None


def _sent_by_ip(device: str) -> int:
    interfaces = f"{device}/device/net"
    return sum(read_int(f"{interfaces}/{name}/statistics/tx_bytes") or 0 for name in entries(interfaces))


def _gpu_behind(node: str, gpus: Devices) -> str | None:
    """Find the PCI address behind a device node. Each vendor's DRA driver names a GPU after its node's minor number."""
    for prefix, (driver, name) in _DRA_NAMES.items():
        minor = node.removeprefix(prefix)
        if minor.isdigit():
            return gpus.address(Grant(namespace="", pod="", kind=driver, device=name.format(minor)))
    return None
