"""All that sysfs and procfs say about a machine. Touches no device."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from gpurdma.host import pci
from gpurdma.host.gpus import find_gpus
from gpurdma.host.kernel import describe_host
from gpurdma.host.nics import find_nics
from gpurdma.host.topology import Topology
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import DISTANCES

_DATA_DIRECT_DEVICE = "15b3:2100"


class NoSysfs(Exception):
    """Without sysfs a machine would look as if it had no devices, which is not the same as not knowing."""


@dataclass(frozen=True)
class Survey:
    """What only a driver can tell."""

    gpus: list[str] = field(default_factory=list)
    data_direct: dict[str, str] = field(default_factory=dict)
    """For a NIC, the address of the second PCI function through which it reaches GPUs."""


def _prefix(root: Path) -> str:
    if not (root / "sys").is_dir() or not os.access(root / "sys", os.R_OK) or not os.listdir(root / "sys"):
        raise NoSysfs(f"{root / 'sys'} is missing, empty or unreadable: the root must hold a machine's sys/")
    return os.path.realpath(root).rstrip("/")


def has_data_direct(root: Path) -> bool:
    functions = pci.functions(_prefix(root)).values()
    return any(
        function.vendor == 0x15B3 and function.device_id == _DATA_DIRECT_DEVICE for function in functions
    )


def _pair(
    topology: Topology, gpu: str, nic: str, start: pci.Function | None, ends: list[pci.Function]
) -> Pair:
    if not start or not ends:
        return Pair(gpu=gpu, nic=nic)
    distance, end = min(
        ((topology.distance(start, end), end) for end in ends), key=lambda way: DISTANCES.index(way[0])
    )
    return Pair(gpu=gpu, nic=nic, distance=distance, acs_redirect=topology.redirecting(start, end))


def scan(root: Path, survey: Survey | None = None) -> Status:
    """The host, its GPUs, its NICs and every pair of them, with no attempts and no rails."""
    prefix, survey = _prefix(root), survey or Survey()
    functions = pci.functions(prefix)
    gpus, given_away = find_gpus(prefix, functions, survey.gpus)
    nics = [nic.but(data_direct=survey.data_direct.get(nic.name)) for nic in find_nics(prefix, functions)]
    ends = {nic.name: [functions[at] for at in (nic.pci, nic.data_direct) if at in functions] for nic in nics}
    topology = Topology(prefix)
    pairs = [
        _pair(topology, gpu.pci, nic.name, functions.get(gpu.pci), ends[nic.name])
        for gpu in gpus
        for nic in nics
    ]
    host = describe_host(prefix, has_amd_gpu=any(gpu.vendor == "amd" for gpu in gpus))
    return Status(host=host.but(vfio_gpus=given_away or None), gpus=gpus, nics=nics, pairs=pairs)
