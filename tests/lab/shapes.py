"""Small sysfs trees in the shapes of today's GPU servers, and ways to break them."""

import os
import shutil
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.rails import plan
from gpurdma.host.scanning import scan
from gpurdma.host.stalls import stalled_files
from gpurdma.model.resource import Status
from tests.lab.reports import EXPORTED, MOVED, failed
from tests.lab.sysfs import ACS_REDIRECTING, Tree, gpu_address, server
from tests.lab.waiting import wait_for


def link(speed: object = 32.0, width: int = 16, most: float = 32.0, widest: int = 16) -> dict[str, object]:
    return {
        "current_link_speed": f"{speed} GT/s PCIe",
        "current_link_width": width,
        "max_link_speed": f"{most} GT/s PCIe",
        "max_link_width": widest,
    }


def write_vpd(function: Path, **fields: str) -> None:
    body = b"".join(key.encode() + bytes([len(text)]) + text.encode() for key, text in fields.items())
    (function / "vpd").write_bytes(b"\x82\x03\x00NIC\x90" + struct.pack("<H", len(body)) + body + b"\x78")


def card(tree: Tree, parent: Path, address: str, name: str, ids: str, gbps: int, numa: int = 0) -> Path:
    """An Ethernet NIC of another model than the rails."""
    function = tree.nic(parent, address, name, gbps=gbps, link_layer="Ethernet", numa=numa)
    (function / "device").write_text(f"0x{ids}\n")
    return function


def baseboard(root: Path, nics_per_gpu: int = 1) -> Tree:
    """Eight GPUs with a switch each, a storage NIC, and four functions that manage the NVSwitches."""
    tree = server(root, 8, nics_per_gpu)
    port = tree.bridge(tree.host_bridge("0000:00"), "0000:00:01.0")
    for number in range(4):
        function = tree.nic(port, f"0000:01:00.{number}", f"nvswitch{number}", gbps=100)
        (function / "class").write_text("0x020700\n")
        write_vpd(function, VA="MN=MLNX:SMDL=SW_MNG" if number < 2 else "MN=MLNX")
    card(
        tree, tree.bridge(tree.host_bridge("0000:00"), "0000:00:02.0"), "0000:02:00.0", "storage", "a2dc", 400
    )
    return tree


def front_end_on_the_switches(root: Path) -> Tree:
    """Four GPUs, two of which also have a slower card on their switch."""
    tree = server(root, 4)
    for index in (0, 2):
        upstream = function(tree, gpu_address(index)).parents[1]
        bus = 0x10 * (index + 1)
        port = tree.bridge(upstream, f"0000:{bus + 2:02x}:05.0")
        card(tree, port, f"0000:{bus + 9:02x}:00.0", f"front{index}", "101d", 100)
    return tree


def data_direct_tray(root: Path, *, switchdev: bool = False) -> Tree:
    """Four GPUs. Each NIC hangs off a CPU, and has a second function on a GPU's switch, in reverse order."""
    tree = Tree(root)
    tree.nvidia_driver()
    for index in range(4):
        to_gpu, to_nic = tree.switch(0x10 * (index + 1), 2)
        for port, control in ((to_gpu, 0x15), (to_nic, 0x19)):
            set_acs(port, control)
        tree.gpu(to_gpu, gpu_address(index))
        direct = tree.function(
            to_nic, f"0000:{0x10 * (index + 1) + 4:02x}:00.0", "15b3:2100", 0x0801, "mlx5_ib"
        )
        write_vpd(direct, V3=f"card{3 - index}")
        [port] = tree.switch(0, 1, acs=ACS_REDIRECTING, domain=index + 1)
        name = f"pf{index}" if switchdev else f"mlx5_{index}"
        physical = tree.nic(port, f"{index + 1:04x}:03:00.0", name, gbps=800, active=not switchdev)
        write_vpd(physical, V3=f"card{index}")
        if switchdev:
            for number in range(2, 13):
                tree.port(name, active=number % 3 == 0, gbps=200, number=number)
            tree.nic(port, f"{index + 1:04x}:03:00.1", None)
            tree.nic(
                port, f"{index + 1:04x}:03:00.4", f"mlx5_{index}", link_layer="Ethernet", physfn=physical
            )
        else:
            tree.rdma_device(physical, f"smi{index}")
            shutil.rmtree(max((physical / "infiniband_verbs").iterdir(), key=lambda node: int(node.name[6:])))
            tree.port(f"smi{index}", active=True, gbps=200)
    card(tree, tree.switch(0xA0, 1)[0], "0000:a3:00.0", "front", "a2dc", 200)
    return tree


def flat_vm(root: Path, gpus: int = 4) -> Tree:
    """GPUs and as many rails on two CPUs, and a front-end NIC, each alone under a host bridge."""
    tree = Tree(root)
    tree.nvidia_driver()
    for index in range(gpus):
        numa = 2 * index // gpus
        tree.gpu(tree.host_bridge(f"000{index + 1}:00"), f"000{index + 1}:00:00.0", numa=numa)
        tree.nic(tree.host_bridge(f"010{index}:00"), f"010{index}:00:00.0", f"mlx5_{index}", numa=numa)
    card(tree, tree.host_bridge("7870:00"), "7870:00:02.0", "front", "101a", 100)
    return tree


def function(tree: Tree, address: str) -> Path:
    return (tree.sys / "bus/pci/devices" / address).resolve()


def set_acs(bridge: Path, control: int) -> None:
    config = bytearray((bridge / "config").read_bytes())
    struct.pack_into("<H", config, 0x176, control)
    (bridge / "config").write_bytes(config)


def unplug(tree: Tree, address: str) -> None:
    """As after a boot without the function."""
    shutil.rmtree(function(tree, address))
    for folder in ("bus/pci/devices", "class/infiniband", "class/infiniband_verbs"):
        for entry in (tree.sys / folder).iterdir():
            if not entry.exists():
                entry.unlink()


def fall_off(tree: Tree, address: str) -> None:
    (function(tree, address) / "config").write_bytes(b"\xff" * 256)


def spoil(file: Path) -> None:
    """Reading it gives EIO, even to root."""
    file.unlink()
    file.symlink_to("/proc/self/mem")


@contextmanager
def stalling(file: Path) -> Iterator[None]:
    """Make each read of a file block until the end, as when a device's firmware hangs."""
    content = file.read_text()
    file.unlink()
    os.mkfifo(file)
    try:
        yield
    finally:
        # Opening it for writing releases whoever waits.
        release = os.open(file, os.O_RDWR)
        file.unlink()
        file.write_text(content)
        os.close(release)
        wait_for(lambda: not stalled_files(), "the stalled read to return")


def probed(tree: Tree, failing: Collection[str] = (), **settings: object) -> Status:
    """The real scan and rules, as after a boot. Transfers are made up: all pass, but those of the `failing` devices."""
    planned = plan(scan(tree.root), **settings)
    nics = {nic.name: nic for nic in planned.nics}

    def tried(pair):
        nic = nics[pair.nic]
        result = failed("write", "IBV_WC_REM_OP_ERR") if {pair.gpu, pair.nic} & set(failing) else MOVED
        mapping = "pcie" if nic.data_direct else None
        return pair.but(dmabuf=result.but(mapping=mapping), peermem=result) if nic.testable else pair

    gpus = [gpu.but(export=EXPORTED) for gpu in planned.gpus]
    return judge(planned.but(gpus=gpus, pairs=[tried(pair) for pair in planned.pairs]))


def summary(status: Status) -> str:
    """The path, the health and the codes of the findings."""
    health = {True: ["healthy"], False: ["unhealthy"], None: []}[status.healthy]
    return " ".join([status.path, *health, *(finding.code for finding in status.findings)])
