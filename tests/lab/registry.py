"""Debian's build of the reference registry, on a free port of loopback."""

import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab.certificates import Authority
from tests.lab.processes import Process, free_port
from tests.lab.tools import unpacked
from tests.lab.waiting import wait_for


@dataclass(frozen=True)
class Registry:
    host: str
    folder: Path

    def tags(self) -> dict[str, str]:
        """The digest of each REPOSITORY:TAG, read from the registry's disk and not through the tools under test."""
        repositories = self.folder / "docker/registry/v2/repositories"
        return {
            str(tag.relative_to(repositories)).replace("/_manifests/tags/", ":"): link.read_text()
            for tag in repositories.glob("**/_manifests/tags/*")
            if (link := tag / "current/link").exists()
        }

    def document(self, digest: str) -> Any:
        """An index, a manifest or an image's configuration."""
        name = digest.removeprefix("sha256:")
        return json.loads(
            (self.folder / f"docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data").read_text()
        )


@contextmanager
def running_registry(
    folder: Path,
    *,
    authority: Authority | None = None,
    read_only: bool = False,
    passwords: Mapping[str, str] | None = None,
) -> Iterator[Registry]:
    """It speaks TLS if it has an authority. `passwords` are bcrypt hashes by user."""
    folder.mkdir(exist_ok=True)
    port = free_port()
    config: dict[str, Any] = {
        "version": "0.1",
        "storage": {
            "filesystem": {"rootdirectory": str(folder)},
            "maintenance": {"readonly": {"enabled": read_only}},
        },
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    if authority:
        certificate, key = authority.issue("registry", "/CN=registry", ("127.0.0.1",))
        config["http"]["tls"] = {"certificate": str(certificate), "key": str(key)}
    if passwords:
        (folder / "htpasswd").write_text("".join(f"{user}:{hashed}\n" for user, hashed in passwords.items()))
        config["auth"] = {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}}
    (folder / "config.json").write_text(json.dumps(config))
    program = unpacked("docker-registry") / "usr/bin/docker-registry"
    with Process([program, "serve", folder / "config.json"], folder / "registry.log") as process:

        def listens() -> bool:
            process.require_running()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        wait_for(listens, "the registry")
        yield Registry(f"127.0.0.1:{port}", folder)
