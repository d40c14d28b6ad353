"""Builds the sysfs and procfs of an imagined machine, for `--root`."""

import os
import shutil
import struct
from pathlib import Path

BAR_ADDRESS = 0x38BF00000000
"""Stands in `resource` files, and must never reach a report."""
ACS_REDIRECTING = 0x1D
_OPEN_BANNER = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {}  Release Build\n"
_PROPRIETARY_BANNER = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {}  Tue Jun  4 20:00:00 UTC 2024\n"


def _write(folder: Path, **files: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def _link(at: Path, to: Path) -> None:
    at.parent.mkdir(parents=True, exist_ok=True)
    at.symlink_to(os.path.relpath(to, at.parent))


class Tree:
    """Each method that adds a device returns its folder, which is the `parent` of what hangs below it."""

    def __init__(self, root: Path, kernel: str = "6.8.0-51-generic") -> None:
        self.root = root
        self.sys = root / "sys"
        self._verbs_nodes = 0
        for folder in ("bus/pci/devices", "class/infiniband", "module"):
            (self.sys / folder).mkdir(parents=True, exist_ok=True)
        self.file("proc/sys/kernel/osrelease", kernel)

    def file(self, path: str, text: str) -> None:
        _write((self.root / path).parent, **{Path(path).name: text})

    def module(self, name: str, **attributes: object) -> None:
        _write(self.sys / "module" / name, **attributes)

    def nvidia_driver(self, version: str = "580.95.05", *, open_module: bool = True) -> None:
        self.module("nvidia", version=version)
        self.file(
            "proc/driver/nvidia/version",
            (_OPEN_BANNER if open_module else _PROPRIETARY_BANNER).format(version),
        )

    def host_bridge(self, bus: str) -> Path:
        """`bus` as 0000:15."""
        return self.sys / "devices" / f"pci{bus}"

    def function(
        self,
        parent: Path,
        address: str,
        ids: str,
        kind: int,
        driver: str | None,
        numa: int = 0,
        **more: object,
    ) -> Path:
        folder = parent / address
        vendor, device = ids.split(":")
        _write(folder, vendor=f"0x{vendor}", device=f"0x{device}", numa_node=numa, **more)
        _write(folder, **{"class": f"0x{kind:04x}00"})
        _link(self.sys / "bus/pci/devices" / address, folder)
        if driver:
            _write(self.sys / "bus/pci/drivers" / driver)
            _link(folder / "driver", self.sys / "bus/pci/drivers" / driver)
        return folder

    def bridge(self, parent: Path, address: str, acs: int | None = 0, numa: int = 0, **more: object) -> Path:
        folder = self.function(parent, address, "1000:c030", 0x0604, "pcieport", numa, **more)
        config = bytearray(4096)
        # Advanced error reporting comes first, so that the list has to be followed.
        struct.pack_into("<HH", config, 0x100, 0x0001, 1 if acs is None else 0x170 << 4 | 1)
        if acs is not None:
            struct.pack_into("<HHHH", config, 0x170, 0x000D, 1, 0x7F, acs)
        (folder / "config").write_bytes(config)
        return folder

    def switch(self, bus: int, ports: int, acs: int = 0, numa: int = 0, domain: int = 0) -> list[Path]:
        """A switch on a root port of its own. Gives its downstream ports, whose buses start at `bus` + 3."""
        at = f"{domain:04x}"
        root_port = self.bridge(self.host_bridge(f"{at}:{bus:02x}"), f"{at}:{bus:02x}:01.0", numa=numa)
        upstream = self.bridge(root_port, f"{at}:{bus + 1:02x}:00.0", acs=None, numa=numa)
        return [self.bridge(upstream, f"{at}:{bus + 2:02x}:{n:02x}.0", acs, numa) for n in range(ports)]

    def gpu(
        self,
        parent: Path,
        address: str,
        vendor: str = "nvidia",
        numa: int = 0,
        bar1_mib: int = 131072,
        **more: object,
    ) -> Path:
        ids, kind, driver = (
            ("10de:2330", 0x0302, "nvidia") if vendor == "nvidia" else ("1002:74a1", 0x1200, "amdgpu")
        )
        bars = [
            (0xA0000000, 0xA0FFFFFF, 0x40200),
            (BAR_ADDRESS, BAR_ADDRESS + (bar1_mib << 20) - 1, 0x14220C),
        ]
        resource = "\n".join(" ".join(f"0x{n:016x}" for n in bar) for bar in bars + [(0, 0, 0)] * 11)
        if vendor == "amd":
            more = {"mem_info_vram_used": 300 << 20, "mem_info_vram_total": 192 << 30, **more}
        return self.function(parent, address, ids, kind, driver, numa, resource=resource, **more)

    def nic(
        self,
        parent: Path,
        address: str,
        name: str | None,
        *,
        gbps: float = 400,
        active: bool = True,
        numa: int = 0,
        efa: bool = False,
        link_layer: str = "InfiniBand",
        physfn: Path | None = None,
        **more: object,
    ) -> Path:
        """With no `name`, the function has a driver and no RDMA device."""
        ids, driver = ("1d0f:efa1", "efa") if efa else ("15b3:1021", "mlx5_core")
        folder = self.function(parent, address, ids, 0x0200, driver, numa, **more)
        if physfn:
            _link(folder / "physfn", physfn)
        if name:
            self.rdma_device(folder, name)
            self.port(name, active=active, gbps=gbps, link_layer="Unknown" if efa else link_layer)
        return folder

    def software_nic(self, name: str = "rxe0") -> None:
        self.rdma_device(self.sys / "devices/virtual", name)
        _write(self.sys / "class/infiniband" / name, parent="eth0")
        self.port(name, active=True, gbps=2.5, link_layer="Ethernet")

    def rdma_device(self, parent: Path, name: str) -> None:
        _write(parent / "infiniband" / name, node_type="1: CA")
        _link(self.sys / "class/infiniband" / name, parent / "infiniband" / name)
        if parent.name != "virtual":
            _link(parent / "infiniband" / name / "device", parent)
        verbs = parent / "infiniband_verbs" / f"uverbs{self._verbs_nodes}"
        self._verbs_nodes += 1
        _write(verbs, ibdev=name)
        _link(self.sys / "class/infiniband_verbs" / verbs.name, verbs)

    def port(
        self,
        name: str,
        *,
        active: bool,
        gbps: float | None = None,
        link_layer: str | None = None,
        number: int = 1,
    ) -> None:
        """Makes the port, or changes it."""
        folder = self.sys / "class/infiniband" / name / "ports" / str(number)
        _write(folder, state="4: ACTIVE" if active else "1: DOWN")
        if gbps is not None:
            _write(folder, rate=f"{gbps} Gb/sec (4X NDR)")
        if link_layer:
            _write(folder, link_layer=link_layer)

    def hide(self, name: str) -> None:
        """As when the device is moved into a pod's network namespace."""
        link = self.sys / "class/infiniband" / name
        shutil.rmtree(link.resolve())
        link.unlink()

    def iommu(self, device: Path, kind: str) -> None:
        group = self.sys / "kernel/iommu_groups" / device.name
        _write(group, type=kind)
        _link(device / "iommu_group", group)


def server(
    root: Path, gpus: int = 1, nics_per_gpu: int = 1, *, vendor: str = "nvidia", efa: bool = False
) -> Tree:
    """Each GPU on a switch with its own NICs, mlx5_0 and up. `gpu_address` gives the GPUs' addresses."""
    tree = Tree(root)
    if vendor == "nvidia":
        tree.nvidia_driver()
    for index in range(gpus):
        domain, bus, numa = index // 8, 0x10 * (index % 8 + 1), index % 8 // 4
        ports = tree.switch(bus, 1 + nics_per_gpu, numa=numa, domain=domain)
        tree.gpu(ports[0], gpu_address(index), vendor, numa)
        for n, port in enumerate(ports[1:]):
            name = f"rdmap{bus + 4 + n + 256 * domain}s0" if efa else f"mlx5_{index * nics_per_gpu + n}"
            tree.nic(
                port,
                f"{domain:04x}:{bus + 4 + n:02x}:00.0",
                name,
                numa=numa,
                efa=efa,
                gbps=100 if efa else 400,
            )
    return tree


def gpu_address(index: int) -> str:
    return f"{index // 8:04x}:{0x10 * (index % 8 + 1) + 3:02x}:00.0"
