"""A Linux guest with a real RDMA device: soft-RoCE `rxe0`, on the dummy interface `roce0`.

The guest sees the host's files at their own paths. What it writes stays in its memory, and what the host
changes after the boot it may never see, except in the shared folder, which is the same on both sides.

    with Guest(tmp_path) as guest:
        done = guest.run([sys.executable, "-m", "gpurdma", "probe"], env={"NO_COLOR": "1"})

`python -m tests.lab.guest COMMAND...` runs one command.
"""

import itertools
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import pytest

from tests.lab.guest_kernel import METAPACKAGE, SYSTEM_PATH, kernel, kernel_package, system_tool
from tests.lab.tools import CACHE, ROOT

RDMA_DEVICE = "rxe0"
RDMA_INTERFACE = "roce0"
Command = str | Sequence[str | Path]

_QEMU = "qemu-system-x86_64"
_KERNEL_ARGUMENTS = "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off no_timer_check norandmaps"
"""QEMU translates a library anew for each address at which a process loads it, so the addresses are not random."""
_PACKAGES = {
    _QEMU: "qemu-system-x86",
    "busybox": "busybox-static",
    "cpio": "cpio",
    "depmod": "kmod",
    "rdma": "iproute2",
}

_BOOT = """
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
mkdir -p /new/dev/pts /new/dev/shm /new/lib/modules /new{checkout} /new{shared}
mount -t devpts devpts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
[ -e /new{checkout}/pyproject.toml ] || mount --bind /host{checkout} /new{checkout}
mount --bind /host{modules} /new/lib/modules
mount --move /shared /new{shared}
exec switch_root /new /bin/sh {shared}/.guest/serve
"""

# The host names each job on the console, so an idle guest polls nothing. There is no udev to open up uverbs.
_SERVE = """
set -e
export PATH={path} HOME=/run LANG=C.UTF-8
ip -batch - <<END
link set lo up
link add {interface} type dummy
addr add 192.0.2.1/24 dev {interface}
link set {interface} up
END
rdma link add {device} type rxe netdev {interface}
chmod 666 /dev/infiniband/uverbs*
cd {shared}/.guest
echo > ready
set +e
while read -r job; do
    (sh "$job.sh" < /dev/null > "$job.out" 2> "$job.err"; echo $? > "$job.code") &
done
"""


def why_no_guest() -> str | None:
    if platform.machine() != "x86_64":
        return "the guest runs the host's programs, and is made only for x86_64"
    if missing := [package for tool, package in _PACKAGES.items() if not system_tool(tool)]:
        return f"the guest needs the Debian packages {' '.join(missing)}"
    if not (CACHE / "kernel/.complete").exists() and not kernel_package():
        return f"the guest needs Debian's {METAPACKAGE}, which apt does not list (try apt-get update)"
    return None


def require_guest() -> None:
    """Skip where no guest can run. In CI, tests/conftest.py turns that into a failure."""
    if reason := why_no_guest():
        pytest.skip(reason)


def qemu_path(path: Path) -> str:
    return str(path).replace(",", ",,")


class Guest:
    def __init__(
        self, shared: Path, *, memory_mib: int = 2048, cpus: int = 1, devices: Sequence[str] = ()
    ) -> None:
        """`devices` are further arguments to QEMU. Without them the guest has no network and no disk."""
        self.shared = shared.resolve()
        self._control = self.shared / ".guest"
        self._hardware = ["-m", str(memory_mib), "-smp", str(cpus), *devices]
        self._jobs = itertools.count()

    def __enter__(self) -> Self:
        linux = kernel()
        shutil.rmtree(self._control, ignore_errors=True)
        self._control.mkdir(parents=True)
        paths = {"checkout": ROOT, "shared": self.shared, "modules": linux.modules.resolve()}
        words = {name: shlex.quote(str(path)) for name, path in paths.items()}
        words |= {"path": SYSTEM_PATH, "device": RDMA_DEVICE, "interface": RDMA_INTERFACE}
        (self._control / "boot").write_text(_BOOT.format_map(words))
        (self._control / "serve").write_text(_SERVE.format_map(words))
        # Software emulation even beside /dev/kvm: nested virtualisation can hang.
        command = [
            *("setpriv", "--pdeathsig", "KILL", _QEMU, "-accel", "tcg", "-cpu", "Nehalem", "-nodefaults"),
            *("-display", "none", "-serial", "stdio", "-no-reboot", *self._hardware),
            *("-kernel", str(linux.image), "-initrd", str(linux.initrd)),
            *("-append", _KERNEL_ARGUMENTS),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-virtfs", f"local,path={qemu_path(self.shared)},mount_tag=shared,security_model=none"),
        ]
        with (self._control / "console").open("wb") as console:
            self._qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=console, stderr=console)
        try:
            self._await_line(self._control / "ready", 240, "the boot")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._qemu.kill()
        self._qemu.communicate()

    def start(self, command: Command, *, env: Mapping[str, str] | None = None, cwd: Path = ROOT) -> Path:
        """Start a command as root; a string goes to sh. Its output lands in the result's .out and .err."""
        words = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        job = self._control / str(next(self._jobs))
        script = f"cd {shlex.quote(str(cwd))} && exec {shlex.join(['env', *settings, *words])}\n"
        job.with_suffix(".sh").write_text(script)
        assert self._qemu.stdin
        os.write(self._qemu.stdin.fileno(), f"{job.name}\n".encode())
        return job

    def run(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path = ROOT,
        timeout: float = 240,
        check: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Like `start`, and wait for the end. Several threads may run commands at once."""
        job = self.start(command, env=env, cwd=cwd)
        code = int(self._await_line(job.with_suffix(".code"), timeout, f"`{command}`"))
        out, err = (job.with_suffix(end).read_text(errors="replace") for end in (".out", ".err"))
        if check and code:
            raise RuntimeError(f"`{command}` ended with {code} in the guest:\n{out}{err}")
        return subprocess.CompletedProcess(command, code, out, err)

    def _await_line(self, file: Path, timeout: float, what: str) -> str:
        deadline = time.monotonic() + timeout
        while not (file.exists() and (line := file.read_text()).endswith("\n")):
            if self._qemu.poll() is not None or time.monotonic() > deadline:
                state = f"did not end in {timeout:g} s" if self._qemu.poll() is None else "stopped the guest"
                logs = [self._control / "console", file.with_suffix(".out"), file.with_suffix(".err")]
                said = "\n".join(log.read_text(errors="replace")[-3000:] for log in logs if log.exists())
                raise RuntimeError(f"{what} {state}:\n{said}")
            time.sleep(0.02)
        return line


def main() -> None:
    if reason := why_no_guest():
        sys.exit(reason)
    with tempfile.TemporaryDirectory() as shared, Guest(Path(shared)) as guest:
        done = guest.run(sys.argv[1:], cwd=Path.cwd(), timeout=3600)
    print(done.stdout, end="")
    print(done.stderr, end="", file=sys.stderr)
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()
