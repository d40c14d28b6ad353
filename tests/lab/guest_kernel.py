"""The guest's kernel: Debian's own, unpacked into .lab/ and never installed, with an initrd made for it."""

import hashlib
import lzma
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.lab.tools import CACHE, once

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
METAPACKAGE = "linux-image-amd64"

# rxe asks the crypto API for crc32 by name, so no dependency names that module.
_EARLY_MODULES = "virtio_pci 9pnet_virtio 9p overlay dummy crc32_generic rdma_rxe ib_uverbs"

_INIT = """#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
nine_p() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000$3" "$1" "$2"; }
mkdir /host /shared /changes /new
nine_p host /host ,ro,cache=loose
nine_p shared /shared
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /new
. /shared/.guest/boot
"""


@dataclass(frozen=True)
class Kernel:
    image: Path
    initrd: Path
    modules: Path


def system_tool(name: str) -> str | None:
    """A user's PATH often lacks the sbin folders."""
    return shutil.which(name, path=f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}")


def output_of(*command: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    program = system_tool(str(command[0])) or command[0]
    done = subprocess.run([program, *command[1:]], cwd=cwd, input=stdin, capture_output=True, check=False)
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace")[-4000:]
        raise RuntimeError(f"`{' '.join(map(str, command))}` ended with {done.returncode}:\n{said}")
    return done.stdout


def unpack_packages(folder: Path, *names: str) -> None:
    """Debian packages without their install scripts, which would start services or touch the boot loader."""
    output_of("apt-get", "download", "--quiet", *names, cwd=folder)
    for archive in folder.glob("*.deb"):
        output_of("dpkg-deb", "--extract", archive, folder)
        archive.unlink()


def kernel_package() -> str | None:
    if not system_tool("apt-cache"):
        return None
    asked = subprocess.run(["apt-cache", "depends", METAPACKAGE], capture_output=True, text=True, check=False)
    found = re.search(r": (linux-image-\d\S+)", asked.stdout)
    return found[1] if found else None


def _unpack_kernel(folder: Path) -> None:
    unpack_packages(folder, kernel_package() or METAPACKAGE)
    if not (folder / "lib").exists():
        (folder / "lib").symlink_to("usr/lib")
    output_of("depmod", "--basedir", folder, _release(folder))


def _release(unpacked: Path) -> str:
    return next((unpacked / "lib/modules").iterdir()).name


def _make_initrd(unpacked: Path, folder: Path) -> None:
    tree = folder / "tree"
    for name in ("bin", "modules", "dev"):
        (tree / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", tree / "bin")
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    modprobe = ["modprobe", "-d", str(unpacked), "-S", _release(unpacked), "-a", "--show-depends"]
    plan = output_of(*modprobe, *_EARLY_MODULES.split()).decode()
    # The Intel variant of crc32c refuses to load on some CPU models, and the generic one serves.
    files = [Path(file) for file in re.findall(r"^insmod (.+\.ko\S*)", plan, re.M) if "-intel" not in file]
    for order, file in enumerate(dict.fromkeys(files)):
        code = lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
        (tree / f"modules/{order:03}.ko").write_bytes(code)
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    archive = output_of("cpio", "--create", "--format=newc", "--quiet", cwd=tree, stdin=names.encode())
    (folder / "initrd").write_bytes(archive)
    shutil.rmtree(tree)


def kernel() -> Kernel:
    unpacked = once(CACHE / "kernel", _unpack_kernel)
    recipe = hashlib.sha256(f"{_INIT}{_EARLY_MODULES}{_release(unpacked)}".encode()).hexdigest()[:12]
    initrd = once(CACHE / f"initrd-{recipe}", lambda folder: _make_initrd(unpacked, folder))
    return Kernel(next(unpacked.glob("boot/vmlinuz*")), initrd / "initrd", unpacked / "lib/modules")
