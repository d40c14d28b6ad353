"""Runs the real `gpurdma` command on an imagined machine, here or in a guest."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpurdma.model.resource import Status
from tests.lab.guest import Guest
from tests.lab.standins import StandIns
from tests.lab.sysfs import Tree

GPURDMA = [sys.executable, "-m", "gpurdma"]
EXIT_CODES = {"dmabuf": 0, "peermem": 0, "partial": 1, "none": 1, "unknown": 3}
_LEFTOVERS = (
    "rdma resource show mr; rdma resource show qp | grep RC; grep -ls 'probe[.]worker' /proc/*/cmdline"
)


def gpurdma(
    *arguments: str | Path, env: Mapping[str, str] | None = None, stdin: str | None = None
) -> subprocess.CompletedProcess[str]:
    surroundings = {**os.environ, "KUBECONFIG": os.devnull, **(env or {})}
    command = [*GPURDMA, *arguments]
    return subprocess.run(command, env=surroundings, input=stdin, capture_output=True, text=True, check=False)


def findings(status: Status) -> list[tuple[str, str]]:
    return [(finding.code, finding.severity) for finding in status.findings]


@dataclass
class Rig:
    tree: Tree
    standins: StandIns
    guest: Guest | None = None
    env: dict[str, str] = field(default_factory=dict)
    prefix: Sequence[str] = ()
    """A command that runs the probe in the guest, such as prlimit."""

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        words, env = ["probe", "--root", str(self.tree.root), *arguments], self.standins.env | self.env
        if self.guest:
            return self.guest.run([*self.prefix, *GPURDMA, *words], env=env)
        return gpurdma(*words, env=env)

    def probe(self, *arguments: str) -> Status:
        """Also checks what holds for every run: the exit code, no traceback, and nothing left behind."""
        done = self.run("-o", "json", *arguments)
        assert not done.stderr, done.stderr
        status = Status.model_validate(json.loads(done.stdout)["status"])
        corrupted = any(each.code == "DataCorrupted" and each.fault for each in status.findings)
        assert done.returncode == (1 if corrupted else EXIT_CODES[status.path])
        assert not self.standins.journal("leaked")
        if self.guest:
            assert not self.guest.run(_LEFTOVERS).stdout
        else:
            assert not [pid for pid in self.standins.process_ids() if Path(f"/proc/{pid}").exists()]
        return status
