"""The workflows and the shell scripts, as far as they can be checked without GitHub or Slurm."""

import os
import re
import subprocess

import pytest

from tests.lab.tools import ROOT, search_path, tool

pytestmark = pytest.mark.release


def complaints(*command):
    env = {**os.environ, "PATH": search_path("actionlint", "shellcheck")}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_workflows_pass_actionlint():
    assert complaints("actionlint", *(ROOT / ".github/workflows").iterdir()) == (0, "")


def test_the_slurm_scripts_pass_shellcheck():
    assert complaints("shellcheck", *(ROOT / "slurm").iterdir()) == (0, "")


def test_cosign_has_every_option_that_the_workflow_and_the_manual_give_it():
    text = (ROOT / ".github/workflows/release.yaml").read_text() + (ROOT / "docs/releasing.md").read_text()
    calls = re.findall(r"^ *cosign ([a-z-]+) (.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert {command for command, _ in calls} == {"sign", "sign-blob", "verify", "verify-blob"}
    for command, arguments in calls:
        manual = subprocess.check_output([tool("cosign"), command, "--help"], text=True)
        assert set(re.findall(r"--[a-z-]+", arguments)) <= set(re.findall(r"(--[a-z-]+)=", manual))
