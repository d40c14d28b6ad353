"""Builds and pushes the images with buildah, which needs no daemon."""

import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpurdma import __version__
from scripts.publish.programs import ROOT, PublishError, announce, output_of, succeeds_aloud
from scripts.publish.registry import Registry

PLATFORMS = ("linux/amd64", "linux/arm64")
_ROCM_PLATFORM = "linux/amd64"
_REVISION = "org.opencontainers.image.revision"


@dataclass(frozen=True)
class Image:
    """One tag of a release: an index, which holds an image for each platform."""

    registry: Registry
    tag: str
    platforms: Sequence[str]
    rocm: bool = False

    @property
    def name(self) -> str:
        return f"{self.registry.images}:{self.tag}"

    def is_pushed(self, commit: str) -> bool:
        """Say whether an earlier run has pushed this very image. Any other under its tag is an error."""
        index = self.registry.manifest(self.name)
        if index is None:
            return False
        digests = {
            "{os}/{architecture}".format(**entry["platform"]): entry["digest"]
            for entry in index.get("manifests", ())
            if "platform" in entry
        }
        commits = {
            self.registry.labels(f"{self.registry.images}@{digest}").get(_REVISION)
            for digest in digests.values()
        }
        if commits != {commit}:
            raise PublishError(
                f"{self.name} is there already, and was not published from this commit. "
                "Give the release a new version, or another REGISTRY."
            )
        if digests.keys() != set(self.platforms):
            raise PublishError(
                f"{self.name} is there already, for other platforms. "
                f"To finish that release, set PLATFORMS={','.join(digests)}."
            )
        return True

    def build(self, commit: str, options: Sequence[str]) -> list[str]:
        """Build the image for each platform, and return their IDs in buildah's store."""
        return [self._build_for(platform, commit, options) for platform in self.platforms]

    def _build_for(self, platform: str, commit: str, options: Sequence[str]) -> str:
        announce(f"Building {self.name} for {platform}")
        ours = [
            "--layers",
            "--force-rm",
            f"--platform={platform}",
            f"--label={_REVISION}={commit}",
            f"--build-arg=VERSION={__version__}",
            f"--build-arg=ROCM={str(self.rocm).lower()}",
        ]
        with tempfile.TemporaryDirectory() as folder:
            id_file = Path(folder, "id")
            if not succeeds_aloud("buildah", "build", *options, *ours, f"--iidfile={id_file}", ROOT):
                raise PublishError(
                    f"the build for {platform} failed, as buildah says above, and nothing was pushed. An `exec format "
                    "error` means that this machine lacks qemu-user-static: install it, or set PLATFORMS."
                )
            built = id_file.read_text().removeprefix("sha256:")
        # Given a base image for one platform alone, buildah builds on it for whichever is asked for.
        actual = output_of("buildah", "inspect", "--type=image", "--format={{.OCIv1.Architecture}}", built)
        if f"linux/{actual}" != platform:
            raise PublishError(
                f"the build for {platform} is one for {actual}: does BASE_IMAGE have {platform}?"
            )
        return built

    def push(self, built: Sequence[str]) -> None:
        """Push the builds as one index. The tag is written last, so it never names a part of them."""
        announce(f"Pushing {self.name}")
        index = output_of("buildah", "manifest", "create", f"localhost/gpurdma-index:{uuid.uuid4().hex}")
        try:
            for image_id in built:
                output_of("buildah", "manifest", "add", index, f"containers-storage:{image_id}")
            insecure = ["--tls-verify=false"] if self.registry.plain_http else []
            output_of(
                "buildah", "manifest", "push", "--all", "--quiet", *insecure, index, f"docker://{self.name}"
            )
        finally:
            output_of("buildah", "manifest", "rm", index)


def images_of_release(registry: Registry, platforms: Sequence[str]) -> list[Image]:
    """List the default image and the one for AMD GPUs, which ROCm supports on amd64 alone."""
    if unknown := set(platforms) - set(PLATFORMS):
        raise PublishError(f"PLATFORMS has {min(unknown)!r}, and may only have {' and '.join(PLATFORMS)}")
    images = [Image(registry, __version__, sorted(set(platforms)))]
    if _ROCM_PLATFORM in platforms:
        images.append(Image(registry, f"{__version__}-rocm", [_ROCM_PLATFORM], rocm=True))
    return images
