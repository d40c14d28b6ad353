"""Moves the counters of an imagined machine, and writes its kernel log."""

import itertools
import shutil
from pathlib import Path

from gpurdma.model.history import Entry
from gpurdma.model.resource import Status
from tests.lab.sysfs import Tree

_sequence = itertools.count()


def faults(report: Status) -> dict[str, list[str]]:
    """Give the devices of each fault, by its code."""
    return {finding.code: finding.devices for finding in report.findings if finding.fault}


def told(report: Status, kind: str) -> list[Entry]:
    return [entry for entry in report.history or () if entry.kind == kind]


class Signals:
    """Counters are named by their paths below a port's folder, as hw_counters/packet_seq_err."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def port(self, nic: str) -> Path:
        return self.tree.sys / "class/infiniband" / nic / "ports/1"

    def set(self, nic: str, counter: str, value: object) -> Path:
        file = self.port(nic) / counter
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{value}\n")
        return file

    def add(self, nic: str, counter: str, amount: int = 1) -> None:
        self.set(nic, counter, int((self.port(nic) / counter).read_text()) + amount)

    def reload(self, nic: str) -> None:
        """Make the port's folder anew, as a driver does when it is loaded."""
        port = self.port(nic)
        old = port.rename(port.parents[1] / "unloaded")
        shutil.copytree(old, port)
        shutil.rmtree(old)

    def rename(self, nic: str, name: str) -> None:
        link = self.tree.sys / "class/infiniband" / nic
        folder = link.resolve()
        link.unlink()
        link.with_name(name).symlink_to(folder.rename(folder.with_name(name)))
        for ibdev in folder.parents[1].glob("infiniband_verbs/*/ibdev"):
            ibdev.write_text(name)

    def interface(self, nic: str, *, index: int = 5, drops: int = 0, up: bool = True) -> Path:
        """Give a NIC its Ethernet interface, or change that."""
        self.set(nic, "link_layer", "Ethernet")
        folder = self.port(nic).resolve().parents[3] / "net" / f"e{nic}"
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in {"ifindex": index, "carrier_down_count": drops, "flags": hex(0x1002 | up)}.items():
            (folder / name).write_text(f"{value}\n")
        return folder

    def fatal_pcie_errors(self, function: str, total: int) -> None:
        self.tree.file(
            f"sys/bus/pci/devices/{function}/aer_dev_fatal", f"DLP {total}\nTOTAL_ERR_FATAL {total}"
        )

    def log(self, line: str, *, priority: int = 3, uptime: float = 0) -> None:
        """Add a record to dev/kmsg."""
        file = self.tree.root / "dev/kmsg"
        file.parent.mkdir(exist_ok=True)
        with file.open("a", encoding="latin-1") as log:
            log.write(f"{priority},{next(_sequence)},{int(uptime * 1e6)},-;{line}\n SUBSYSTEM=pci\n")
