"""Asks a registry what it holds, and whether we may push. oras finds the credentials as Docker does."""

import json
import re
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.publish.programs import PublishError, output_of

# Without a dot or a port, the tools would not agree on whether the first part is a host.
_HOST = r"(localhost|[a-z0-9-]+(\.[a-z0-9-]+)+|[a-z0-9-]+(?=:))(:[0-9]+)?"
_PATH = r"(/[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*)*"


@dataclass(frozen=True)
class Registry:
    """The place, as HOST/PATH, below which a release goes."""

    address: str
    plain_http: bool

    def __post_init__(self) -> None:
        if not re.fullmatch(_HOST + _PATH, self.address):
            raise PublishError(
                f"REGISTRY is {self.address!r}, and should be HOST/PATH in lower case with no scheme and no tag, "
                "such as registry.example.com/team"
            )

    @property
    def images(self) -> str:
        """The repository of the images."""
        return f"{self.address}/gpurdma"

    @property
    def charts(self) -> str:
        """Where Helm pushes to. It adds the chart's name by itself."""
        return f"{self.address}/charts"

    @property
    def chart(self) -> str:
        """The repository of the chart."""
        return f"{self.charts}/gpurdma"

    def manifest(self, reference: str) -> dict[str, Any] | None:
        """Fetch a manifest or an index. None means that the registry says it has none, and never that it failed."""
        try:
            found: dict[str, Any] = json.loads(self._oras("manifest", "fetch", reference))
        except PublishError as error:
            if str(error).endswith(f"{reference}: not found"):
                return None
            raise PublishError(f"cannot ask for {reference}: {error}") from None
        return found

    def digest(self, reference: str) -> str:
        return self._oras("resolve", reference)

    def labels(self, image: str) -> dict[str, str]:
        """Fetch the labels of the image for one platform."""
        config = json.loads(self._oras("manifest", "fetch-config", image))
        return config.get("config", {}).get("Labels") or {}

    def require_push(self, repository: str) -> None:
        """Upload a few new bytes, which is the only way to learn that a push will be let in.

        No tag or manifest names them, so the registry's garbage collection removes them.
        """
        with tempfile.TemporaryDirectory() as folder:
            trial = Path(folder, "trial")
            trial.write_text(str(uuid.uuid4()))
            try:
                self._oras("blob", "push", repository, trial)
            except PublishError as error:
                raise PublishError(f"the registry refuses a push to {repository}: {error}") from None

    def _oras(self, *arguments: str | Path) -> str:
        return output_of("oras", *arguments, f"--plain-http={str(self.plain_http).lower()}")
