"""One real release, used with the manual's own commands. Stand-ins play the GPU's library and the NIC's."""

import json
import os
import platform
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from gpurdma import __version__
from tests.lab.certificates import Authority
from tests.lab.chart import await_pod
from tests.lab.control_plane import ControlPlane
from tests.lab.emulation import arm64_emulation, why_no_emulation
from tests.lab.image import arm64_base_files, base_files, host_pip_settings
from tests.lab.manual import commands_of
from tests.lab.publisher import Publisher
from tests.lab.registry import Registry, running_registry
from tests.lab.rendering import agent_pods, objects_in
from tests.lab.slurm import NODE, SlurmNode
from tests.lab.standins import StandIns, libraries
from tests.lab.sysfs import Tree, server
from tests.lab.tools import ROOT, environment

pytestmark = [pytest.mark.release, pytest.mark.timeout(3600)]

IMAGE = f"team/gpurdma:{__version__}"


@dataclass
class Release:
    publisher: Publisher
    registry: Registry
    architectures: list[str]
    printed: str

    def commands(self, page, start):
        """The page's commands that start so, with this registry and version, and without sudo."""
        shown = (command.removeprefix("sudo ") for command in commands_of(ROOT / "docs" / page))
        ours = (command.replace("registry.example.com", self.registry.host) for command in shown)
        return [
            shlex.split(command.replace("VERSION", __version__))
            for command in ours
            if command.startswith(f"{start} ")
        ]

    def pinned(self, name):
        return f"{self.registry.host}/{name}@{self.registry.tags()[name]}"


def mirror_debian(publisher, name, archives):
    """Push the lab's base images as one index, as a mirror of debian:13-slim would hold them."""
    for architecture, archive in archives.items():
        container = publisher.run("buildah", "from", "scratch").stdout.strip()
        publisher.run("buildah", "add", container, archive, "/")
        publisher.run(
            "buildah", "config", f"--arch={architecture}", "--env=PATH=/usr/sbin:/usr/bin", container
        )
        publisher.run("buildah", "commit", "--rm", "--timestamp=0", "--manifest=localhost/debian", container)
    publisher.run("buildah", "manifest", "push", "--all", "--rm", "localhost/debian", f"docker://{name}")


@pytest.fixture(scope="module")
def release(workspace):
    """Published over TLS, with no setting but the registry, the base image and where pip looks."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an amd64 machine")
    folder = workspace / "release"
    (folder / "trusted").mkdir(parents=True, exist_ok=True)
    authority = Authority(folder)
    (folder / "trusted/ca.crt").write_text(authority.certificate.read_text())
    with ExitStack() as stack:
        registry = stack.enter_context(running_registry(folder / "registry", authority=authority))
        base = f"{registry.host}/mirror/debian:13"
        settings = [
            f"REGISTRY={registry.host}/team",
            f"BASE_IMAGE={base}",
            f"BUILD_ARGS={shlex.join(host_pip_settings(folder))}",
        ]
        archives = {"amd64": base_files()}
        if why_no_emulation():
            publisher = Publisher(folder)
            settings.append("PLATFORMS=linux/amd64")
        else:
            publisher = Publisher(folder, under=stack.enter_context(arm64_emulation(folder)))
            archives["arm64"] = arm64_base_files(publisher.under)
        publisher.env["SSL_CERT_DIR"] = str(folder / "trusted")
        mirror_debian(publisher, base, archives)
        yield Release(publisher, registry, list(archives), publisher.publish(*settings).stdout)


def test_it_prints_what_the_registry_holds(release):
    registry = release.registry
    tags = registry.tags()
    ours = (IMAGE, f"{IMAGE}-rocm", f"team/charts/gpurdma:{__version__}")
    assert release.printed.split() == [f"{registry.host}/{name}@{tags[name]}" for name in ours]
    entries = registry.document(tags[IMAGE])["manifests"]
    assert [entry["platform"]["architecture"] for entry in entries] == release.architectures


def test_every_file_has_its_checksum_and_each_sbom_lists_its_own_image(release):
    dist = release.publisher.clone / "dist"
    checked = release.publisher.run("sh", "-c", "cd dist && sha256sum --check SHA256SUMS").stdout
    assert set(checked.splitlines()) == {f"{file.name}: OK" for file in dist.glob("gpurdma-*")}
    assert f"gpurdma-{__version__}-py3-none-any.whl: OK" in checked
    for variant in (*release.architectures, "rocm-amd64"):
        sbom = json.loads((dist / f"gpurdma-{__version__}-{variant}.spdx.json").read_text())
        packages = {package["name"]: package for package in sbom["packages"]}
        assert packages["gpurdma"]["versionInfo"] == __version__
        assert f"arch={variant.removeprefix('rocm-')}" in str(packages["python3-pyverbs"])
        assert ("libhsa-runtime64-1" in packages) == (variant == "rocm-amd64")


def test_the_chart_installs_from_the_registry_with_no_value(release, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_DIR", release.publisher.env["SSL_CERT_DIR"])
    with ControlPlane(tmp_path) as plane:
        plane.add_node("gpu-0")
        install, upgrade = release.commands("install.md", "helm")
        plane.helm(*install[1:])
        assert await_pod(plane, "operator")["spec"]["containers"][0]["image"] == release.pinned(IMAGE)
        for command in release.commands("install.md", "kubectl"):
            plane.kubectl(*command[1:])

        pool = {"name": "amd", "nodeLabel": {"key": "amd"}, "image": {"tag": f"{__version__}-rocm"}}
        plane.helm(*upgrade[1:], f"--set-json=agent.pools={json.dumps([pool])}")
        pods = agent_pods(objects_in(plane.helm("get", "manifest", "gpurdma", "--namespace=gpurdma")))
        images = {name: pod["containers"][0]["image"] for name, pod in pods.items()}
        assert images == {"": release.pinned(IMAGE), "amd": release.pinned(f"{IMAGE}-rocm")}


@pytest.fixture
def machine(tmp_path):
    """A sound server with one GPU: its tree, and the variables that load its stand-ins. All is in `tmp_path`."""
    copy = shutil.copytree(libraries(), tmp_path / "libraries")
    env = StandIns(tmp_path / "control").env
    moved = {name: value.replace(str(libraries()), str(copy)) for name, value in env.items()}
    return server(tmp_path / "root", 1), moved


def podman(release, folder, edits, command):
    """Run podman on an empty store, so that it pulls. `edits` are what it adds for nvidia.com/gpu=all."""
    devices = [{"name": "all", "containerEdits": edits}]
    (folder / "cdi.json").write_text(
        json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices})
    )
    # No systemd is needed. Debian 12's crun does not run where both versions of cgroups are mounted.
    (folder / "containers.conf").write_text(
        "[containers]\ndefault_ulimits = []\n"
        '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\nlock_type = "file"\nruntime = "runc"\n'
    )
    own_run = f'mount -t tmpfs none /run && install -D {folder}/cdi.json /run/cdi/nvidia.json && exec "$@"'
    store = [f"--root={release.publisher.folder}/pulled-{folder.name}", "--runroot=/run/pulled"]
    whole = ["unshare", "--mount", "sh", "-c", own_run, "sh", "podman", *store, *command[1:]]
    env = release.publisher.env | {"CONTAINERS_CONF": str(folder / "containers.conf")}
    return subprocess.run(whole, env=env, capture_output=True, text=True)


def verdict(done):
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert report["metadata"]["name"] == os.uname().nodename.lower()
    return done.returncode, report["status"]["path"], report["status"]["reason"]


def test_podman_pulls_the_image_and_its_probe_passes(release, machine, tmp_path):
    tree, standins = machine
    edits = {
        "env": [f"{name}={value}" for name, value in standins.items()],
        "mounts": [{"hostPath": str(tmp_path), "containerPath": str(tmp_path), "options": ["bind"]}],
    }
    command, _ = release.commands("one-machine.md", "podman")
    done = podman(release, tmp_path, edits, [*command, f"--root={tree.root}", "--no-bandwidth", "-o", "json"])
    assert verdict(done) == (0, "dmabuf", "Verified")


def test_podman_starts_the_probe_of_the_rocm_image(release, tmp_path):
    _, command = release.commands("one-machine.md", "podman")
    command.insert(2, f"--volume={Tree(tmp_path / 'root').root}:/machine")
    done = podman(release, tmp_path, {"env": ["UNUSED=1"]}, [*command, "--root=/machine", "-o", "json"])
    assert verdict(done) == (1, "none", "NoGpu")


def test_the_arm64_image_starts_under_emulation(release, tmp_path):
    if reason := why_no_emulation():
        pytest.skip(reason)
    run = release.publisher.run
    container = run("buildah", "from", "--pull-always", "--arch=arm64", f"{release.registry.host}/{IMAGE}")
    inside = ("buildah", "run", f"--volume={Tree(tmp_path / 'root').root}:/machine", container.stdout.strip())
    script = "import platform, pyverbs.device, gpurdma.controller.handlers; print(platform.machine())"
    assert run(*inside, "python", "-c", script).stdout == "aarch64\n"
    done = run(*inside, "gpurdma", "probe", "--root=/machine", "--timeout=5m", "-o", "json", check=False)
    assert (done.returncode, json.loads(done.stdout)["status"]["reason"]) == (1, "NoGpu")


def test_apptainer_runs_the_probe_by_hand_and_in_a_slurm_prolog(release, machine, tmp_path):
    tree, standins = machine
    programs = environment("apptainer==1.4.5") / "bin"
    image = str(tmp_path / "gpurdma.sif")
    settings = {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "APPTAINER_CACHEDIR": str(tmp_path / "cache"),
        "APPTAINER_CONFIGDIR": str(tmp_path / "config"),
        "APPTAINER_BIND": str(tmp_path),
        # As root Apptainer asks for every capability, and a test machine may lack this one.
        "APPTAINER_DROP_CAPS": "CAP_SYS_RESOURCE",
    }
    settings |= {f"APPTAINERENV_{name}": value for name, value in standins.items()}
    options = [f"--root={tree.root}", "--no-bandwidth"]
    pull, probe = (
        [word.replace("/opt/gpurdma.sif", image) for word in command]
        for command in release.commands("one-machine.md", "apptainer")
    )
    env = release.publisher.env | settings
    subprocess.run(pull, env=env, check=True)
    done = subprocess.run([*probe, *options, "-o", "json"], env=env, capture_output=True, text=True)
    assert verdict(done) == (0, "dmabuf", "Verified")

    assert f'PROBE="{shlex.join(probe)}"' in (ROOT / "slurm/settings").read_text().replace(
        "/opt/gpurdma.sif", image
    )
    exports = [f"export {name}={shlex.quote(value)}" for name, value in settings.items() if name != "PATH"]
    node = SlurmNode(
        tmp_path, " ".join([*probe, *options]), f"PATH=$PATH:{programs}", "TIMEOUT=300", *exports
    )
    assert (node.run("prolog"), node.read("log"), node.read("updates")) == (0, "", "")
    with (node.scripts / "settings").open("a") as file:
        print('PROBE="$PROBE --strict --expect gpus=8"', file=file)
    assert node.run("prolog") == 1
    assert node.read("updates").startswith(f"update|NodeName={NODE}|State=DRAIN|Reason=gpurdma: ")
