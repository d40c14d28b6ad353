"""The order of a release. No tag is ever written twice.

The chart is pushed last, so a version is published exactly when its chart is there. Images without a chart are what a
run left that died, and the next run from the same commit keeps them and does the rest.
"""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from gpurdma import __version__
from scripts.publish import files
from scripts.publish.images import PLATFORMS, Image, images_of_release
from scripts.publish.programs import PublishError, announce, output_of
from scripts.publish.registry import Registry


def publish(
    registry: Registry, platforms: Sequence[str], build_options: Sequence[str], dist: Path
) -> list[str]:
    """Publish this commit, and return what the registry then holds, each as NAME:TAG@DIGEST."""
    images = images_of_release(registry, platforms)
    chart = f"{registry.chart}:{__version__}"
    _require_programs()
    commit = _clean_commit()
    _require_unpublished(registry, chart)
    missing = [image for image in images if not image.is_pushed(commit)]
    registry.require_push(registry.images)
    registry.require_push(registry.chart)

    announce(f"Writing the wheel and the sdist into {dist}")
    packages = files.write_packages(dist)
    _build_and_push(missing, commit, build_options)
    digests = {image.name: registry.digest(image.name) for image in images}

    announce("Writing the SBOMs, the chart and the checksums")
    sboms = [
        files.write_sbom(dist, image, digests[image.name], platform)
        for image in images
        for platform in image.platforms
    ]
    packaged_chart = files.write_chart(dist, registry.images, digests)
    files.write_checksums(dist, [*packages, *sboms, packaged_chart])

    announce(f"Pushing {chart}")
    _require_unpublished(registry, chart)
    insecure = ["--plain-http"] if registry.plain_http else []
    output_of("helm", "push", packaged_chart, f"oci://{registry.charts}", *insecure)
    digests[chart] = registry.digest(chart)
    return [f"{name}@{digest}" for name, digest in digests.items()]


def _require_programs() -> None:
    for program in ("git", "buildah", "oras", "syft", "helm"):
        if not shutil.which(program):
            raise PublishError(f"{program} is not installed")


def _clean_commit() -> str:
    """Return the commit that is checked out. It must be all that goes into the release, as the images name it."""
    if changes := output_of("git", "status", "--porcelain"):
        raise PublishError(f"a release is made from a commit, so commit or remove these first:\n{changes}")
    return output_of("git", "rev-parse", "HEAD")


def _require_unpublished(registry: Registry, chart: str) -> None:
    if registry.manifest(chart) is not None:
        raise PublishError(
            f"version {__version__} is published already, as {chart}. Give the release a new one."
        )


def _build_and_push(images: Sequence[Image], commit: str, options: Sequence[str]) -> None:
    """Build all before pushing any, so that a build that fails leaves the version free."""
    builds = [image.build(commit, options) for image in images]
    for image, built in zip(images, builds, strict=True):
        # The builds take minutes, in which another run may have come first.
        if not image.is_pushed(commit):
            image.push(built)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make publish")
    parser.add_argument("registry")
    parser.add_argument("--dist", type=Path, required=True)
    parser.add_argument("--platforms", default=",".join(PLATFORMS))
    parser.add_argument("--plain-http", action="store_true")
    parser.add_argument("build_options", nargs="*")
    arguments = parser.parse_args()
    try:
        registry = Registry(arguments.registry.removesuffix("/"), arguments.plain_http)
        platforms = arguments.platforms.split(",")
        published = publish(registry, platforms, arguments.build_options, arguments.dist.resolve())
    except PublishError as error:
        sys.exit(f"error: {error}")
    print(*published, sep="\n")
    announce(f"Published. Install it with: helm install gpurdma oci://{registry.chart}")


if __name__ == "__main__":
    main()
