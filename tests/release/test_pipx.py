"""The manual's ways to install the command with Debian's pipx, into a home of the test's own."""

import json
import os
import shutil
import subprocess

import pytest

from tests.lab.manual import commands_of
from tests.lab.publisher import fresh_clone
from tests.lab.standins import StandIns
from tests.lab.sysfs import Tree, server
from tests.lab.tools import ROOT

pytestmark = [pytest.mark.release, pytest.mark.skipif(not shutil.which("pipx"), reason="needs pipx")]


def install(page, folder):
    """Run the page's `pipx install` in a fresh clone, and give the folder of its programs."""
    (command,) = [command for command in commands_of(ROOT / page) if command.startswith("pipx install")]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"PIPX_HOME": str(folder / "pipx"), "PIPX_BIN_DIR": str(folder / "bin")}
    subprocess.run(command.split(), cwd=fresh_clone(folder / "clone"), env=env, check=True)
    return folder / "bin"


def probe(program, tree, env):
    command = [program, "probe", f"--root={tree.root}", "--no-bandwidth", "-o", "json"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)["status"]["reason"]


def test_the_readme_installs_the_kubectl_plugin(tmp_path):
    plugin = install("README.md", tmp_path) / "kubectl-gpurdma"
    assert probe(plugin, Tree(tmp_path / "root"), {}) == (1, "NoGpu")


def test_the_probe_by_hand_finds_the_systems_pyverbs(tmp_path):
    program = install("docs/probe.md", tmp_path) / "gpurdma"
    assert probe(program, server(tmp_path / "root", 1), StandIns(tmp_path / "control").env) == (0, "Verified")
