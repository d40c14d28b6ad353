"""Writes the files of a release: the Python packages, the chart, the SBOMs and their checksums."""

import hashlib
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import yaml

from gpurdma import __version__
from scripts.publish.images import Image
from scripts.publish.programs import ROOT, output_of

_STEM = f"gpurdma-{__version__}"


def write_packages(dist: Path) -> list[Path]:
    """Write the wheel and the sdist."""
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist)
    return [dist / f"{_STEM}-py3-none-any.whl", dist / f"{_STEM}.tar.gz"]


def write_chart(dist: Path, repository: str, digests: Mapping[str, str]) -> Path:
    """Package the chart with the annotations in which its helper `gpurdma.image` finds the published images."""
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(ROOT / "charts/gpurdma", Path(folder, "gpurdma"))
        description = yaml.safe_load((chart / "Chart.yaml").read_text())
        annotations = description.setdefault("annotations", {})
        annotations["gpurdma.io/repository"] = repository
        annotations["gpurdma.io/digests"] = json.dumps(digests)
        (chart / "Chart.yaml").write_text(yaml.safe_dump(description))
        versions = [f"--version={__version__}", f"--app-version={__version__}"]
        output_of("helm", "package", chart, *versions, "--destination", dist)
    return dist / f"{_STEM}.tgz"


def write_sbom(dist: Path, image: Image, digest: str, platform: str) -> Path:
    """List the Debian and Python packages of an image, as the registry serves it, in SPDX."""
    sbom = dist / f"gpurdma-{image.tag}-{platform.removeprefix('linux/')}.spdx.json"
    settings = [
        "SYFT_CHECK_FOR_APP_UPDATE=false",
        f"SYFT_REGISTRY_INSECURE_USE_HTTP={str(image.registry.plain_http).lower()}",
    ]
    source = f"registry:{image.registry.images}@{digest}"
    output_of(
        "env", *settings, "syft", "scan", source, f"--platform={platform}", f"--output=spdx-json={sbom}"
    )
    return sbom


def write_checksums(dist: Path, files: Iterable[Path]) -> None:
    """Write SHA256SUMS, in the form that `sha256sum --check` reads."""
    lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in sorted(files)]
    (dist / "SHA256SUMS").write_text("".join(lines))
