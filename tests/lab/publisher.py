"""Somebody who publishes: a fresh clone, with a container store and credentials of its own."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tests.lab.tools import CACHE, ROOT, search_path

_IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")


def fresh_clone(folder: Path) -> Path:
    """A repository of the checkout's files as they are now, committed or not."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    commit_all(folder)
    return folder


def commit_all(clone: Path) -> None:
    for command in (["add", "."], ["commit", "--quiet", "--no-verify", "--message=Everything"]):
        subprocess.run(["git", *_IDENTITY, *command], cwd=clone, check=True)


class Publisher:
    """The clone borrows the checkout's Python packages and programs. Every command runs behind `under`."""

    def __init__(self, folder: Path, under: Sequence[str] = ()) -> None:
        self.folder = folder
        self.under = under
        self.clone = fresh_clone(folder / "clone")
        (self.clone / ".git/info/exclude").write_text(".venv\n.lab\n")
        (self.clone / ".venv").symlink_to(ROOT / ".venv")
        (self.clone / ".lab").symlink_to(CACHE)
        storage = folder / "storage.conf"
        storage.write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'
        )
        (folder / "docker").mkdir(exist_ok=True)
        (folder / "docker/config.json").write_text("{}")
        self.env = {
            **os.environ,
            "PATH": search_path("helm", "oras"),
            "PYTHONPATH": str(self.clone / "operator"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "BUILDAH_ISOLATION": "chroot",
            "CONTAINERS_STORAGE_CONF": str(storage),
            "DOCKER_CONFIG": str(folder / "docker"),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }

    def run(self, *command: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        # Entering a mount namespace resets the working directory.
        whole = [*self.under, "env", f"--chdir={self.clone}", *command]
        done = subprocess.run(whole, env=self.env, capture_output=True, text=True)
        if check and done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-6000:]}")
        return done

    def publish(self, *settings: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        make = ("make", "--no-print-directory", "--old-file=.venv/installed")
        return self.run(*make, "publish", *settings, check=check)

    def commit(self, file: str, text: str) -> None:
        (self.clone / file).write_text(text)
        commit_all(self.clone)
