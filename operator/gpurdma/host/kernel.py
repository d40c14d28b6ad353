"""Facts about the kernel, and about the limits that it sets this process."""

import gzip
import os
import re
import resource
import zlib

from gpurdma.host import pci
from gpurdma.host.files import entries, read, read_bytes
from gpurdma.model.observations import Host

_GPU_MEMORY_MODULES = {"nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "gdrdrv"}
_RDMA_CORE_MODULES = {"ib_core", "ib_uverbs"}
_NIC_MODULES = {"mlx5_ib", "mlx4_ib", "efa", "bnxt_re", "irdma", "ionic_rdma", "mana_ib", "rdma_rxe", "siw"}
_MODULES_OF_NOTE = _GPU_MEMORY_MODULES | _RDMA_CORE_MODULES | _NIC_MODULES
_MODULES_FOR_PODS = {"ib_umad", "rdma_ucm"}
_PEER_CLIENT_FOLDERS = ("sys/kernel/mm/memory_peers", "sys/kernel/memory_peers", "sys/memory_peers")
_NETWORK_CLASSES = (0x0200, 0x0207, 0x0208, 0x0280, 0x0C06)
_CAP_IPC_LOCK = 14
_NO_SERIAL = re.compile(
    r"o\.?e\.?m\b|serial|default|not |unknown|invalid|unspecified|^(none|null|empty|n/?a)$|^0?1234567|^(.)\2*$",
    re.IGNORECASE,
)
"""What firmware holds where nobody has entered a number, such as "To be filled by O.E.M." or a row of zeros."""


def _loaded_modules(root: str) -> set[str]:
    """Name the kernel's modules, with those that are built in."""
    listed = {line.partition(" ")[0] for line in (read(f"{root}/proc/modules") or "").split("\n")}
    return {*listed, *entries(f"{root}/sys/module")}


def _first_cpu(root: str) -> str:
    """Read what the kernel says of the first CPU."""
    # The kernel describes the CPUs one by one as they are read, and the first is enough.
    return read_bytes(f"{root}/proc/cpuinfo", 2048).decode(errors="replace").partition("\n\n")[0]


def _cpu_name(cpu: str) -> str | None:
    """Name a CPU by its vendor, family and model."""
    return "-".join(re.findall(r"^(?:vendor_id|cpu family|model)\s*: (\w+)$", cpu, re.MULTILINE)) or None


def _is_virtual_machine(root: str, cpu: str) -> bool:
    """Say whether a hypervisor shows itself. An Arm CPU has no flag for that, so the firmware is asked too."""
    product = read(f"{root}/sys/class/dmi/id/product_name") or ""
    return "hypervisor" in cpu.split() or "Virtual Machine" in product


def _network_cards(root: str) -> dict[str, str] | None:
    """Give the driver of each model of network card, on a machine with no RDMA device. They tell why it has none."""
    if entries(f"{root}/sys/class/infiniband"):
        return None
    return {
        function.device_id: function.driver or "none"
        for function in pci.functions(root).values()
        if function.device_class in _NETWORK_CLASSES and function.device_id
    }


def _serial(root: str) -> str | None:
    """Read the serial number of the chassis, or else that of the system. Only root may."""
    for file in ("chassis_serial", "product_serial"):
        serial = read(f"{root}/sys/class/dmi/id/{file}")
        if serial and not _NO_SERIAL.search(serial):
            return serial
    return None


def _peer_mapping_override(root: str) -> bool | None:
    """Say whether NVIDIA's driver is loaded with PeerMappingOverride, where it is loaded at all."""
    options = read(f"{root}/proc/driver/nvidia/params")
    return None if options is None else "PeerMappingOverride=1" in options


def boot_id(root: str) -> str | None:
    """Read the identifier that the kernel gives this boot."""
    return read(f"{root}/proc/sys/kernel/random/boot_id")


def _config(root: str, release: str) -> str | None:
    """Read the options that the kernel was built with, from the first place that has them."""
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
    """Say whether the kernel has P2PDMA for dma-bufs, by its options or else by its symbols."""
    if config := _config(root, release):
        # Newer kernels have no MOVE_NOTIFY option and always behave as if it were on.
        return "CONFIG_PCI_P2PDMA=y" in config and "CONFIG_DMABUF_MOVE_NOTIFY is not set" not in config
    symbols = read(f"{root}/proc/kallsyms") if search_symbols else None
    if symbols and " pci_p2pdma_" in symbols:
        return True
    if symbols and " pci_enable_device" in symbols:
        # The list has PCI's other symbols, so those of P2PDMA would be there too.
        return False
    return None


def _memlock_bytes() -> int:
    """Find what a worker may lock, or -1. It raises its soft limit to the hard one, and CAP_IPC_LOCK lifts both."""
    effective = re.search(r"^CapEff:\s*([0-9a-f]+)$", read("/proc/self/status") or "", re.MULTILINE)
    capable = effective and int(effective[1], 16) & (1 << _CAP_IPC_LOCK)
    # A capability held only within a user namespace does not count.
    in_first_namespace = (read("/proc/self/uid_map") or "0 0 4294967295").split() == ["0", "0", "4294967295"]
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    return -1 if hard == resource.RLIM_INFINITY or (capable and in_first_namespace) else hard


def _kexec_handover(root: str) -> bool:
    """Say whether the kernel keeps scratch pages for kexec handover. They count as free CMA, and not in its total."""
    kib = dict(re.findall(r"^(Cma\w+):\s+([0-9]{1,18})", read(f"{root}/proc/meminfo") or "", re.MULTILINE))
    return int(kib.get("CmaFree", 0)) > int(kib.get("CmaTotal", 0))


def describe_host(root: str, *, p2pdma_matters: bool) -> Host:
    """Describe the machine apart from its GPUs and NICs."""
    loaded = _loaded_modules(root)
    release = read(f"{root}/proc/sys/kernel/osrelease") or os.uname().release
    clients = {name for folder in _PEER_CLIENT_FOLDERS for name in entries(f"{root}/{folder}")}
    unloaded = _MODULES_FOR_PODS - loaded if "ib_uverbs" in loaded else set()
    cpu = _first_cpu(root)
    return Host(
        kernel=release,
        arch=read(f"{root}/proc/sys/kernel/arch") or os.uname().machine,
        cpu=_cpu_name(cpu),
        virtual_machine=_is_virtual_machine(root, cpu) or None,
        network_cards=_network_cards(root),
        serial=_serial(root),
        boot_id=boot_id(root),
        modules=sorted(_MODULES_OF_NOTE & loaded),
        unloaded_modules=sorted(unloaded) or None,
        peer_mapping_override=_peer_mapping_override(root),
        peer_memory_clients=sorted(clients),
        # Listing the kernel's symbols takes a tenth of a second.
        p2pdma=_p2pdma(root, release, search_symbols=p2pdma_matters),
        kexec_handover=_kexec_handover(root),
        memlock_bytes=_memlock_bytes(),
    )
