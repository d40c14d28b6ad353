"""What `make publish` refuses, and how it goes on. The Dockerfile is a tiny one here, so a build takes a moment."""

import re
import shutil

import pytest

from gpurdma import __version__
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import free_port
from tests.lab.publisher import Publisher
from tests.lab.registry import running_registry

pytestmark = [pytest.mark.release, pytest.mark.timeout(900)]

TINY = "FROM scratch\nARG ROCM\nARG VERSION\nCOPY LICENSE /LICENSE-${VERSION}-${ROCM}\n"
IMAGE = f"team/gpurdma:{__version__}"
CHART = f"team/charts/gpurdma:{__version__}"
# The password is "secret".
PASSWORDS = {"ada": "$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW"}


@pytest.fixture
def publisher(workspace, tmp_path):
    publisher = Publisher(workspace / tmp_path.name)
    publisher.commit("Dockerfile", TINY)
    return publisher


@pytest.fixture
def registry(tmp_path):
    with running_registry(tmp_path / "registry") as registry:
        yield registry


def to(registry):
    # With no base image to tell them apart, buildah 1.28 would take one platform's cached steps for the other's.
    return f"REGISTRY={registry.host}/team", "PLAIN_HTTP=1", "BUILD_ARGS=--no-cache"


def refusal(publisher, *settings):
    """What a run says that must stop before it builds or writes anything."""
    shutil.rmtree(publisher.clone / "dist", ignore_errors=True)
    done = publisher.publish(*settings, check=False)
    assert done.returncode != 0
    assert "==>" not in done.stderr
    assert "Traceback" not in done.stderr
    assert not (publisher.clone / "dist").exists()
    return done.stderr


def test_a_wrong_call_is_refused(publisher, registry):
    assert "Name the registry to push to" in refusal(publisher)
    for address in (f"oci://{registry.host}/team", f"{registry.host}/Team", f"{registry.host}/team:1"):
        assert "should be HOST/PATH" in refusal(publisher, f"REGISTRY={address}")
    assert "PLATFORMS has 'arm64'" in refusal(publisher, *to(registry), "PLATFORMS=arm64")
    (publisher.clone / "notes.txt").write_text("not for the sdist")
    assert "commit or remove these first:\n?? notes.txt" in refusal(publisher, *to(registry))
    assert registry.tags() == {}


def test_a_registry_that_is_down_or_takes_no_push_stops_it(publisher, tmp_path):
    assert "connection refused" in refusal(publisher, f"REGISTRY=127.0.0.1:{free_port()}/team")
    with running_registry(tmp_path / "registry", read_only=True) as registry:
        assert "HTTP response to HTTPS client" in refusal(publisher, f"REGISTRY={registry.host}/team")
        assert f"refuses a push to {registry.host}/team/gpurdma: " in refusal(publisher, *to(registry))


def test_one_login_serves_every_program(publisher, tmp_path):
    with running_registry(tmp_path / "registry", passwords=PASSWORDS) as registry:
        assert "credential not found" in refusal(publisher, *to(registry))
        login = ("--authfile", publisher.folder / "docker/config.json", "--username=ada", "--password=secret")
        publisher.run("buildah", "login", "--tls-verify=false", *login, registry.host)
        publisher.publish(*to(registry), "PLATFORMS=linux/arm64")
        assert registry.tags().keys() == {IMAGE, CHART}


def test_a_build_that_fails_leaves_the_version_free(publisher, registry):
    publisher.commit("Dockerfile", "FROM scratch\nARG ROCM\nCOPY operator/${ROCM} /\n")
    publisher.commit("operator/false", "The image without ROCm finds its file.")
    done = publisher.publish(*to(registry), check=False)
    assert f"Building {registry.host}/{IMAGE}-rocm" in done.stderr
    assert "the build for linux/amd64 failed" in done.stderr
    assert registry.tags() == {}


def test_a_run_that_died_is_finished_and_no_tag_is_written_twice(publisher, registry):
    # The run dies after the images are pushed, as it cannot write their SBOM.
    (publisher.clone / f"dist/gpurdma-{__version__}-amd64.spdx.json").mkdir(parents=True)
    died = publisher.publish(*to(registry), check=False)
    assert re.search("^error: .*amd64.spdx.json", died.stderr, re.MULTILINE | re.DOTALL), died.stderr
    left = registry.tags()
    assert left.keys() == {IMAGE, f"{IMAGE}-rocm"}

    assert "set PLATFORMS=linux/amd64,linux/arm64" in refusal(
        publisher, *to(registry), "PLATFORMS=linux/amd64"
    )
    publisher.commit("README.md", "Another commit")
    assert "was not published from this commit" in refusal(publisher, *to(registry))
    publisher.run("git", "reset", "--hard", "HEAD~")

    assert "Building" not in publisher.publish(*to(registry)).stderr
    whole = registry.tags()
    assert whole == left | {CHART: whole[CHART]}
    assert f"version {__version__} is published already" in refusal(publisher, *to(registry))
    assert registry.tags() == whole


def test_an_image_that_was_pushed_by_hand_is_not_overwritten(publisher, registry):
    publisher.run("buildah", "build", "--tag", f"{registry.host}/{IMAGE}", ".")
    publisher.run("buildah", "push", "--tls-verify=false", f"{registry.host}/{IMAGE}")
    before = registry.tags()
    assert f"{IMAGE} is there already" in refusal(publisher, *to(registry))
    assert registry.tags() == before


def test_an_upgrade_that_reuses_values_gets_the_new_image_or_says_that_it_does_not(
    publisher, registry, tmp_path
):
    publisher.publish(*to(registry), "PLATFORMS=linux/amd64")
    source = "operator/gpurdma/__init__.py"
    publisher.commit(source, (publisher.clone / source).read_text().replace(__version__, "99.0.0"))
    publisher.publish(*to(registry), "PLATFORMS=linux/amd64")
    pinned = {name: f"{registry.host}/{name}@{digest}" for name, digest in registry.tags().items()}
    chart = f"oci://{registry.host}/team/charts/gpurdma"
    release = ("gpurdma", chart, "--plain-http", f"--namespace={NAMESPACE}")

    with ControlPlane(tmp_path / "plane", controllers="") as plane:

        def images():
            return set(
                re.findall(r'image: \\?"([^"\\]+)', plane.helm("get", "manifest", "gpurdma", release[-1]))
            )

        plane.helm("install", *release, "--create-namespace", f"--version={__version__}")
        assert images() == {pinned[IMAGE]}
        notes = plane.helm("upgrade", *release, "--reuse-values")
        assert images() == {pinned["team/gpurdma:99.0.0"]}
        assert "an upgrade does not change it" not in notes

        notes = plane.helm("upgrade", *release, "--reuse-values", f"--set=image.tag={__version__}")
        assert images() == {f"{registry.host}/{IMAGE}"}
        assert f"agent runs {registry.host}/{IMAGE}.\nYour values set that tag or digest" in notes

        plane.helm("upgrade", *release, "--reuse-values", "--set=image.repository=example.com/own")
        plane.helm(
            "upgrade", *release, "--reset-then-reuse-values", "--set=image.repository=", "--set=image.tag="
        )
        assert images() == {pinned["team/gpurdma:99.0.0"]}
