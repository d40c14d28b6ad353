"""All that sysfs and procfs say about a machine. Touches no device."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from gpurdma.host import pci
from gpurdma.host.gpus import find_gpus
from gpurdma.host.kernel import boot_id, describe_host
from gpurdma.host.mellanox import Mellanox
from gpurdma.host.nics import NicFinder
from gpurdma.host.slots import Slots, nics_given_away
from gpurdma.host.stalls import READ_TIMEOUT, past_stalls, stalled_files
from gpurdma.host.topology import Topology
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import natural


class NoSysfs(Exception):
    """There is no sysfs. The machine would look as if it had no devices, which is not the same as not knowing."""


@dataclass(frozen=True)
class Survey:
    """What only a driver can tell."""

    gpus: list[str] = field(default_factory=list)


def _prefix(root: Path) -> str:
    """Give the text that goes before /sys and /proc to reach this root's. Raises NoSysfs where it has none."""
    if not (root / "sys").is_dir() or not os.access(root / "sys", os.R_OK) or not os.listdir(root / "sys"):
        raise NoSysfs(f"{root / 'sys'} is missing, empty or unreadable: the root must hold a machine's sys/")
    return os.path.realpath(root).rstrip("/")


def scan(root: Path, survey: Survey | None = None, read_timeout: float = READ_TIMEOUT) -> Status:
    """Describe the host, its GPUs, its NICs and every pair of them, with no attempts and no rails."""
    seen = past_stalls(lambda: _scan(root, survey), read_timeout)
    prefix = _prefix(root)
    stalled = [file.removeprefix(prefix) for file in stalled_files() if file.startswith(f"{prefix}/")]
    return seen.but(host=seen.host.but(stalled_files=stalled or None))


def _scan(root: Path, survey: Survey | None) -> Status:
    prefix = _prefix(root)
    functions = pci.functions(prefix)
    mellanox = Mellanox(functions, boot_id(prefix))
    found = find_gpus(prefix, functions, survey.gpus if survey else ())
    finder = NicFinder(prefix, functions, mellanox)
    nics = finder.find()

    gpu_at = {gpu.pci: functions[gpu.pci] for gpu in found.gpus if gpu.pci in functions}
    nic_at = {nic.name: functions[nic.pci] for nic in nics if nic.pci in functions}
    topology = Topology(prefix, functions)
    pairs = []
    for gpu in found.gpus:
        for nic in nics:
            if gpu.pci in gpu_at and nic.name in nic_at:
                data_direct = functions.get(nic.data_direct or "")
                pairs.append(topology.pair(gpu_at[gpu.pci], nic.name, nic_at[nic.name], data_direct))
            else:
                pairs.append(Pair(gpu=gpu.pci, nic=nic.name))

    slots = Slots(functions, mellanox, [*gpu_at.values(), *(functions[at] for at in found.given_away)])
    lacking = slots.lacking_nics()
    gpus = [gpu.but(empty_nic_slots=lacking.get(gpu.pci) or None) for gpu in found.gpus]
    empty_gpu_slots = slots.lacking_gpus() if gpus else []
    unreadable = found.unreadable + mellanox.unreadable()
    host = describe_host(prefix, p2pdma_matters=any(gpu.maker.migrates_dmabuf for gpu in gpus)).but(
        vfio_gpus=found.given_away or None,
        gpu_bridges=slots.gpu_bridges() or None,
        vfio_nics=nics_given_away(functions) or None,
        empty_gpu_slots=empty_gpu_slots or None,
        unreadable_functions=unreadable or None,
        other_rdma_devices=sorted(finder.others, key=natural) or None,
        virtual_topology=topology.is_virtual([*gpu_at.values()], [*nic_at.values()]) or None,
    )
    return Status(host=host, gpus=gpus, nics=nics, pairs=pairs)
