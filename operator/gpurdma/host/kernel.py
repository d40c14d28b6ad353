"""Facts about the kernel, and about the limits that it sets this process."""

import gzip
import os
import re
import resource
import zlib

from gpurdma.host.files import entries, read, read_bytes
from gpurdma.model.observations import Host

_MODULES_OF_NOTE = {
    *("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "gdrdrv", "ib_core", "ib_uverbs"),
    *("mlx5_ib", "mlx4_ib", "efa", "bnxt_re", "irdma", "ionic_rdma", "mana_ib", "rdma_rxe", "siw"),
}
_MODULES_FOR_PODS = {"ib_umad", "rdma_ucm"}
_PEER_CLIENT_FOLDERS = ("sys/kernel/mm/memory_peers", "sys/kernel/memory_peers", "sys/memory_peers")
_CAP_IPC_LOCK = 14


def _loaded_modules(root: str) -> set[str]:
    listed = {line.partition(" ")[0] for line in (read(f"{root}/proc/modules") or "").split("\n")}
    return {*listed, *entries(f"{root}/sys/module")}


def _cpu(root: str) -> str | None:
    # The kernel describes the CPUs one by one as they are read, and the first is enough.
    text = read_bytes(f"{root}/proc/cpuinfo", 256).decode(errors="replace")
    return "-".join(re.findall(r"^(?:vendor_id|cpu family|model)\s*: (\w+)$", text, re.MULTILINE)) or None


def _peer_mapping_override(root: str) -> bool | None:
    options = read(f"{root}/proc/driver/nvidia/params")
    return None if options is None else "PeerMappingOverride=1" in options


def boot_id(root: str) -> str | None:
    return read(f"{root}/proc/sys/kernel/random/boot_id")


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


def describe_host(root: str, *, p2pdma_matters: bool) -> Host:
    loaded = _loaded_modules(root)
    release = read(f"{root}/proc/sys/kernel/osrelease") or os.uname().release
    clients = {name for folder in _PEER_CLIENT_FOLDERS for name in entries(f"{root}/{folder}")}
    return Host(
        kernel=release,
        arch=read(f"{root}/proc/sys/kernel/arch") or os.uname().machine,
        cpu=_cpu(root),
        boot_id=boot_id(root),
        modules=sorted(_MODULES_OF_NOTE & loaded),
        unloaded_modules=(sorted(_MODULES_FOR_PODS - loaded) or None) if "ib_uverbs" in loaded else None,
        peer_mapping_override=_peer_mapping_override(root),
        peer_memory_clients=sorted(clients),
        # Listing the kernel's symbols takes a tenth of a second.
        p2pdma=_p2pdma(root, release, search_symbols=p2pdma_matters),
        memlock_bytes=_memlock_bytes(),
    )
