"""Programs and headers, fetched on first use, so that a fresh machine needs only Python."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".lab"
KUBERNETES_VERSION = "1.34.3"

_PROGRAMS = {
    "etcd": ("etcd==3.4.16", "etcd"),
    "kube-apiserver": (f"kubernetes-server=={KUBERNETES_VERSION}", "kube-apiserver"),
    "kube-scheduler": (f"kubernetes-server=={KUBERNETES_VERSION}", "kube-scheduler"),
    "kube-controller-manager": (f"kubernetes-server=={KUBERNETES_VERSION}", "kube-controller-manager"),
    "kubectl": (f"kubernetes-client=={KUBERNETES_VERSION}", "kubectl"),
    "kubelet": (f"kubernetes-node=={KUBERNETES_VERSION}", "kubelet"),
    "helm": ("kubernetes-helm==4.2.0", "helm"),
    "helm3": ("kubernetes-helm==3.19.0", "helm"),
    "oras": ("oras==1.2.3", "oras"),
    "syft": ("syft==1.44.0", "syft"),
    "cosign": ("cosign==3.0.4", "cosign"),
    "actionlint": ("actionlint==1.7.12", "actionlint"),
    "shellcheck": ("shellcheck==0.11.0", "shellcheck"),
}


def tool(name: str) -> Path:
    """The path of a program."""
    if name in ("prometheus", "promtool"):
        # conda-forge's Prometheus comes without promtool.
        return Path(shutil.which(name) or once(CACHE / "prometheus", _unpack_prometheus) / "usr/bin" / name)
    if name == "etcd-3.5":
        return once(CACHE / name, _unpack_newer_etcd) / "etcd"
    spec, program = _PROGRAMS[name]
    return package(spec) / "bin" / program


def search_path(*names: str) -> str:
    """A value for PATH in which these programs come first."""
    return os.pathsep.join([*(str(tool(name).parent) for name in names), os.environ["PATH"]])


def package(spec: str) -> Path:
    """The prefix of the newest package that matches, installed without its dependencies."""

    def install(prefix: Path) -> None:
        # In a thread of its own, as the caller may be running an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _install(spec, prefix)).result()

    return once(CACHE / "conda" / re.sub(r"[^\w.]+", "-", spec), install)


def environment(spec: str) -> Path:
    """The prefix of a package, installed with all that it depends on."""

    async def install(prefix: Path) -> None:
        import rattler

        gateway = rattler.Gateway(cache_dir=CACHE / "conda" / "repodata")
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=system)
        await rattler.install(records, prefix, cache_dir=CACHE / "conda" / "packages", show_progress=False)

    return once(CACHE / "conda" / re.sub(r"[^\w.]+", "-", spec), lambda prefix: asyncio.run(install(prefix)))


def unpacked(name: str) -> Path:
    """The files of a Debian package. Installed, it would start a service or change the kernel's settings."""

    def unpack(prefix: Path) -> None:
        subprocess.run(["apt-get", "download", name], cwd=prefix, check=True, capture_output=True)
        (archive,) = prefix.glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", archive, prefix], check=True)
        archive.unlink()

    return once(CACHE / name, unpack)


def once(prefix: Path, fill: Callable[[Path], None]) -> Path:
    """Have `fill` make the folder's contents, unless this or another process already has."""
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                prefix.mkdir()
                fill(prefix)
                complete.touch()
    return prefix


def _unpack_prometheus(prefix: Path) -> None:
    """Unpacked and not installed, which needs no root and starts no service."""
    if not shutil.which("apt-get"):
        raise LookupError("put prometheus and promtool on PATH: there is no apt-get to fetch them with")
    subprocess.run(["apt-get", "download", "prometheus"], cwd=prefix, check=True, capture_output=True)
    # Newer releases have it in a package of its own.
    subprocess.run(["apt-get", "download", "promtool"], cwd=prefix, capture_output=True)
    for archive in prefix.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", archive, prefix], check=True)
        archive.unlink()


def bootstrap_debian(target: Path, *options: str, under: Sequence[str] = ()) -> None:
    """An index past its date is accepted only if the host's apt accepts one, as it must behind some mirrors."""
    expiry = subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"], text=True)
    trust = ["--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"]
    trust += [f"--aptopt={line}" for line in expiry.splitlines()]
    command = [*under, "mmdebstrap", *trust, *options, "trixie", str(target)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"mmdebstrap failed:\n{done.stderr[-3000:]}")


def _unpack_newer_etcd(prefix: Path) -> None:
    """Debian 13's. From 3.5.13 on, the API server answers lists from its cache, as in today's clusters."""
    if not shutil.which("mmdebstrap"):
        raise LookupError("install mmdebstrap, which fetches etcd 3.5")
    root = prefix / "root"
    only_unpack = ["--mode=chrootless", "--variant=extract", "--skip=check/chrootless"]
    bootstrap_debian(root, *only_unpack, "--include=etcd-server")
    (root / "usr/bin/etcd").rename(prefix / "etcd")
    shutil.rmtree(root)


async def _install(spec: str, prefix: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=CACHE / "conda" / "repodata")
    found = await gateway.query(
        ["conda-forge"], [rattler.Subdir.current(), "noarch"], [spec], recursive=False
    )
    records = [record for subdir in found for record in subdir]
    if not records:
        raise LookupError(f"conda-forge has no package {spec} for {rattler.Subdir.current()}")
    newest = max(records, key=lambda record: (record.version, record.build_number))
    await rattler.install([newest], prefix, cache_dir=CACHE / "conda" / "packages", show_progress=False)
