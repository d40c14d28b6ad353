"""A container runtime for the guest, and a disk on which it finds its images unpacked."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.lab.guest_kernel import output_of, unpack_packages
from tests.lab.processes import Process
from tests.lab.tools import CACHE, once
from tests.lab.waiting import wait_for

_IMPORTER = """
version = 2
root = "{root}"
state = "{run}/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = "{run}/socket"
"""


def container_runtime() -> Path:
    """The prefix of Debian's containerd, runc and CNI plugins."""
    packages = ("containerd", "runc", "containernetworking-plugins")
    return once(CACHE / "container-runtime", lambda folder: unpack_packages(folder, *packages)) / "usr"


def make_disk(folder: Path, archives: Sequence[Path], aliases: Sequence[tuple[str, str]] = ()) -> Path:
    """Unpacking takes minutes under emulation and seconds here, in a containerd that starts no container."""
    programs, content, disk = container_runtime() / "bin", folder / "disk", folder / "disk.ext4"
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as run:
        config = folder / "importer.toml"
        config.write_text(_IMPORTER.format(root=content / "containerd", run=run))
        ctr = (programs / "ctr", "--address", f"{run}/socket", "--namespace", "k8s.io")
        command = ["unshare", "--mount", "--net", programs / "containerd", "--config", config]
        with Process(command, folder / "importer.log") as importer:

            def answers() -> bool:
                importer.require_running()
                return subprocess.run([*ctr, "version"], capture_output=True, check=False).returncode == 0

            wait_for(answers, "containerd")
            for archive in archives:
                output_of(*ctr, "images", "import", archive)
            for image, alias in aliases:
                output_of(*ctr, "images", "tag", image, alias)
            importer.terminate()
    output_of("mkfs.ext4", "-q", "-O", "^has_journal", "-d", content, disk, "4G")
    return disk
