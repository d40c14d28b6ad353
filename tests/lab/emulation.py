"""Runs arm64 programs under QEMU, in a user namespace of its own, so that the host's kernel is left as it is."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.lab.processes import Process
from tests.lab.tools import unpacked
from tests.lab.waiting import wait_for

_FORMATS = "/proc/sys/fs/binfmt_misc"


def why_no_emulation() -> str | None:
    """From Linux 6.7 on, a user namespace can have binary formats of its own. Before that, the mount is refused."""
    trial = ["unshare", "--map-root-user", "--mount", "mount", "-t", "binfmt_misc", "none", _FORMATS]
    done = subprocess.run(trial, capture_output=True, text=True)
    return f"needs binfmt_misc in a user namespace: {done.stderr.strip()}" if done.returncode else None


@contextmanager
def arm64_emulation(folder: Path) -> Iterator[list[str]]:
    """Give the words that put a command into the namespace. Needs root, as every user keeps its number there."""
    qemu = unpacked("qemu-user-static")
    rule = (qemu / "usr/lib/binfmt.d/qemu-aarch64.conf").read_text().strip()
    rule = rule.replace(":/usr/", f":{qemu}/usr/")
    holding = ["unshare", "--user", "--mount", "sleep", "infinity"]
    with Process(holding, folder / "namespace.log") as holder:
        process = Path(f"/proc/{holder.pid}")
        wait_for(lambda: (process / "comm").read_text() == "sleep\n", "the namespace")
        for table in ("uid_map", "gid_map"):
            (process / table).write_text("0 0 65536")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount"]
        register = f"mount -t binfmt_misc none {_FORMATS} && cat > {_FORMATS}/register"
        subprocess.run([*enter, "sh", "-c", register], input=rule, text=True, check=True)
        yield enter
