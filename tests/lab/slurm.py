"""A Slurm node with our scripts installed. `scontrol`, `squeue` and `logger` are stand-ins that keep a record."""

import shlex
import shutil
import subprocess
from pathlib import Path

from tests.lab.tools import ROOT

NODE = "gpu-07"
JOB = "4242"

_SCONTROL = """
case $1 in
show) printf 'NodeName=%s Arch=x86_64\\n   Gres=%s\\n   State=%s ThreadsPerCore=2\\n' "$3" "$(cat gres)" "$(cat state)" ;;
*) printf '%s|' "$@" >>updates ;;
esac
"""


class SlurmNode:
    def __init__(self, folder: Path, probe: str, *settings: str) -> None:
        self.folder = folder
        self.scripts = shutil.copytree(ROOT / "slurm", folder / "gpurdma")
        self.reports = folder / "reports"
        self.lock = folder / "lock"
        (folder / "bin").mkdir()
        self.stand_in("scontrol", _SCONTROL)
        self.stand_in("squeue", "cat jobs")
        self.stand_in("logger", 'echo "$4" >>log')
        self.set(state="IDLE", gres="gpu:h100:8(S:0-1)", jobs="", updates="", log="")
        own = [f"PATH={folder}/bin:$PATH", f"PROBE={shlex.quote(probe)}", f"REPORTS={self.reports}"]
        with (self.scripts / "settings").open("a") as file:
            print(*own, f"LOCK={self.lock}", *settings, sep="\n", file=file)

    def stand_in(self, name: str, script: str) -> None:
        program = self.folder / "bin" / name
        program.write_text(f"#!/bin/sh\ncd {self.folder}\n{script}\n")
        program.chmod(0o755)

    def set(self, **texts: str) -> None:
        for name, text in texts.items():
            (self.folder / name).write_text(text)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()

    def start(self, script: str) -> subprocess.Popen[bytes]:
        """As slurmd does, with no search path."""
        env = {"SLURMD_NODENAME": NODE}
        if script == "prolog":
            env |= {"SLURM_JOB_ID": JOB, "CUDA_VISIBLE_DEVICES": "3"}
        return subprocess.Popen([self.scripts / script], env=env)

    def run(self, script: str) -> int:
        return self.start(script).wait()
