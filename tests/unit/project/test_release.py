"""What users install, tried outside the checkout."""

import json
import os
import subprocess
import sys
import tarfile

import pytest

from gpurdma import __version__
from tests.lab.publisher import fresh_clone
from tests.lab.sysfs import Tree
from tests.lab.tools import ROOT

pytestmark = pytest.mark.downloads


def run(*command, cwd, check=True):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("make", "--old-file=.venv/installed", "release", f"DIST={folder}", cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Without the system's packages, so without pyverbs."""
    folder = tmp_path_factory.mktemp("user") / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    return folder


def test_one_command_builds_the_wheel_the_sdist_and_the_chart(dist):
    stem = f"gpurdma-{__version__}"
    assert {file.name for file in dist.iterdir()} == {
        f"{stem}-py3-none-any.whl",
        f"{stem}.tar.gz",
        f"{stem}.tgz",
    }
    with tarfile.open(dist / f"{stem}.tgz") as chart:
        assert {"gpurdma/values.schema.json", "gpurdma/templates/crd.yaml"} <= set(chart.getnames())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install_gives_a_working_probe(dist, environment, tmp_path, source):
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin/python")
    target = (
        next(dist.glob("*.whl")) if source == "wheel" else f"git+{fresh_clone(tmp_path / 'clone').as_uri()}"
    )
    run(*pip, "uninstall", "--yes", "gpurdma", cwd=tmp_path)
    run(*pip, "install", "--no-compile", target, cwd=tmp_path)
    # An empty tree, so that the answer is the same on a developer's machine that has a GPU.
    machine = Tree(tmp_path / "machine").root
    probe = run(
        environment / "bin/gpurdma", "probe", "-o", "json", f"--root={machine}", cwd=tmp_path, check=False
    )
    status = json.loads(probe.stdout)["status"]
    assert (probe.returncode, status["path"], status["reason"]) == (1, "none", "NoGpu")
    assert (
        run(environment / "bin/kubectl-gpurdma", "--version", cwd=tmp_path).stdout
        == f"gpurdma {__version__}\n"
    )
    # This imports every command, and so shows a dependency that is not declared.
    assert "operator" in run(environment / "bin/gpurdma", "--help", cwd=tmp_path).stdout
