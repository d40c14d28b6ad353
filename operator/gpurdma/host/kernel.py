"""Facts about the kernel, and about the limits that it sets this process."""

import gzip
import os
import resource
import zlib

from gpurdma.host.files import entries, read
from gpurdma.model.observations import Host

_MODULES_OF_NOTE = {
    *("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "gdrdrv", "ib_core", "ib_uverbs"),
    *("mlx5_ib", "mlx4_ib", "efa", "bnxt_re", "irdma", "ionic_rdma", "mana_ib", "rdma_rxe", "siw"),
}
_PEER_CLIENT_FOLDERS = ("sys/kernel/mm/memory_peers", "sys/kernel/memory_peers", "sys/memory_peers")
_CAP_IPC_LOCK = 14


def _modules(root: str) -> list[str]:
    loaded = {line.partition(" ")[0] for line in (read(f"{root}/proc/modules") or "").split("\n")}
    return sorted(_MODULES_OF_NOTE & {*loaded, *entries(f"{root}/sys/module")})


def _config(root: str, release: str) -> str | None:
    try:
        with gzip.open(f"{root}/proc/config.gz") as packed:
            return packed.read().decode(errors="replace")
    except (OSError, EOFError, zlib.error):
        places = (
            f"boot/config-{release}",
            f"lib/modules/{release}/config",
            f"usr/lib/modules/{release}/config",
        )
        return next(filter(None, (read(f"{root}/{place}") for place in places)), None)


def _p2pdma(root: str, release: str, *, search_symbols: bool) -> bool | None:
    if config := _config(root, release):
        # Newer kernels have no MOVE_NOTIFY option and always behave as if it were on.
        return "CONFIG_PCI_P2PDMA=y" in config and "CONFIG_DMABUF_MOVE_NOTIFY is not set" not in config
    symbols = read(f"{root}/proc/kallsyms") if search_symbols else None
    if symbols and " pci_p2pdma_" in symbols:
        return True
    return False if symbols and " pci_enable_device" in symbols else None


def _memlock_bytes() -> int:
    """What a worker may lock: it raises its soft limit to the hard one, and CAP_IPC_LOCK lifts both."""
    status = dict(line.partition(":")[::2] for line in (read("/proc/self/status") or "").split("\n"))
    capable = int(status.get("CapEff", "0"), 16) >> _CAP_IPC_LOCK & 1
    # A capability held only within a user namespace does not count.
    in_first_namespace = (read("/proc/self/uid_map") or "0 0 4294967295").split() == ["0", "0", "4294967295"]
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return -1 if hard == resource.RLIM_INFINITY or (capable and in_first_namespace) else hard


def describe_host(root: str, *, has_amd_gpu: bool) -> Host:
    release = read(f"{root}/proc/sys/kernel/osrelease") or os.uname().release
    clients = {name for folder in _PEER_CLIENT_FOLDERS for name in entries(f"{root}/{folder}")}
    return Host(
        kernel=release,
        arch=read(f"{root}/proc/sys/kernel/arch") or os.uname().machine,
        boot_id=read(f"{root}/proc/sys/kernel/random/boot_id"),
        modules=_modules(root),
        peer_memory_clients=sorted(clients),
        # Listing the kernel's symbols takes a tenth of a second, and only AMD's verdict depends on it.
        p2pdma=_p2pdma(root, release, search_symbols=has_amd_gpu),
        memlock_bytes=_memlock_bytes(),
    )
