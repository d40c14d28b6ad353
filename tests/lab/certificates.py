"""A throwaway certificate authority."""

import subprocess
from pathlib import Path

_NEW = "openssl req -x509 -newkey rsa:2048 -nodes -days 30 -config /dev/null"


class Authority:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.certificate, self.key = self._make(
            "ca", "/CN=gpurdma-lab", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        )

    def issue(self, name: str, subject: str, addresses: tuple[str, ...] = ()) -> tuple[Path, Path]:
        """A certificate and its key, good for a client and for a server at these IP addresses."""
        extensions = ["basicConstraints=CA:FALSE", "extendedKeyUsage=serverAuth,clientAuth"]
        if addresses:
            extensions.append("subjectAltName=" + ",".join(f"IP:{address}" for address in addresses))
        return self._make(name, subject, extensions, f"-CA={self.certificate}", f"-CAkey={self.key}")

    def _make(self, name: str, subject: str, extensions: list[str], *signing: str) -> tuple[Path, Path]:
        certificate, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        command = [*_NEW.split(), f"-subj={subject}", f"-out={certificate}", f"-keyout={key}", *signing]
        subprocess.run([*command, *(f"-addext={one}" for one in extensions)], check=True, capture_output=True)
        return certificate, key
