"""The Dockerfile, built with no engine and no registry on a Debian 13 base that is made here. Needs root."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpurdma import __version__
from tests.lab.guest_kernel import output_of
from tests.lab.tools import CACHE, ROOT, bootstrap_debian, once

REPOSITORY = "localhost/gpurdma"
IMAGE = f"{REPOSITORY}:{__version__}"
BASE = "localhost/debian:13"
PAUSE = "localhost/pause:1"
_HOST_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@dataclass(frozen=True)
class Builder:
    """buildah with a store of its own, which goes when `folder` does."""

    folder: Path

    def buildah(self, *arguments: str | Path) -> str:
        store = [f"--root={self.folder}/store", f"--runroot={self.folder}/run", "--storage-driver=vfs"]
        return output_of("buildah", *store, *arguments).decode().strip()

    def build(self, *options: str) -> None:
        self._from_scratch(BASE, base_files(), "/", "--env", "PATH=/usr/sbin:/usr/bin")
        self.buildah(
            *(
                "build",
                "--isolation",
                "chroot",
                "--pull-never",
                "--tag",
                IMAGE,
                *host_pip_settings(self.folder),
            ),
            *("--build-arg", f"BASE_IMAGE={BASE}", "--build-arg", f"VERSION={__version__}", *options),
            ROOT,
        )

    def run(
        self, *command: str | Path, mounts: Sequence[Path] = (), env: Mapping[str, str] | None = None
    ) -> str:
        """A command's output in the image, as its user. Mounts keep their paths. Raises unless it exits 0."""
        options = [f"--volume={path}:{path}" for path in mounts]
        options += [f"--env={name}={value}" for name, value in (env or {}).items()]
        return self.buildah("run", "--isolation", "chroot", *options, self._container, *command)

    @cached_property
    def _container(self) -> str:
        return self.buildah("from", IMAGE)

    def build_pause(self) -> None:
        """What holds a pod's namespaces open."""
        sleeper = '["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 2147483647 & wait"]'
        self._from_scratch(PAUSE, Path("/bin/busybox"), "/busybox", "--entrypoint", sleeper)

    def export(self, image: str) -> Path:
        archive = self.folder / f"{image.replace('/', '-').replace(':', '-')}.tar"
        archive.unlink(missing_ok=True)
        self.buildah("push", "--quiet", image, f"docker-archive:{archive}:{image}")
        return archive

    def _from_scratch(self, image: str, source: Path, destination: str, *config: str) -> None:
        container = self.buildah("from", "scratch")
        self.buildah("add", "--quiet", container, source, destination)
        self.buildah("config", *config, container)
        self.buildah("commit", "--quiet", "--rm", container, image)


def host_pip_settings(folder: Path) -> list[str]:
    """The build uses the host's package index and trusts what the host trusts. The image keeps neither."""
    asked = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.environ.get("PIP_INDEX_URL") or subprocess.run(asked, capture_output=True, text=True).stdout
    settings = folder / "pip.conf"
    settings.write_text("[global]\ncert = /run/host.crt\n" + (f"index-url = {index}" if index else ""))
    trusted = shutil.copy(os.environ.get("PIP_CERT", _HOST_CERTIFICATES), folder / "host.crt")
    return ["--volume", f"{settings}:/etc/pip.conf:ro", "--volume", f"{trusted}:/run/host.crt:ro"]


def base_files() -> Path:
    """An archive like debian:13-slim: the essential packages and apt, with no manuals or translations."""
    return once(CACHE / "debian-13", _bootstrap) / "base.tar"


def arm64_base_files(emulated: Sequence[str]) -> Path:
    """The same for arm64. Its packages are set up by their own programs, which run behind `emulated`."""

    def bootstrap(folder: Path) -> None:
        _bootstrap(folder, "--architectures=arm64", "--skip=check/qemu", under=emulated)

    return once(CACHE / "debian-13-arm64", bootstrap) / "base.tar"


def _bootstrap(folder: Path, *options: str, under: Sequence[str] = ()) -> None:
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    licences = "--dpkgopt=path-include=/usr/share/doc/*/copyright"
    bootstrap_debian(folder / "base.tar", "--variant=apt", *slim, licences, *options, under=under)
