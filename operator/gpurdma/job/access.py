"""What a container needs before any library can use a device that it has: memory to lock, and libibverbs."""

import math
from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.job.placement import JobOnNode
from gpurdma.model.observations import Nic
from gpurdma.model.text import listed

_LARGEST_DEFAULT_MEMLOCK = 64 << 20
"""Runtimes hand down 64 KiB, or 8, 16 or 64 MiB. A higher limit is somebody's choice."""
_PROVIDERS = {
    "mlx5": "mlx5",
    "mlx4": "mlx4",
    "efa": "efa",
    "irdma": "irdma",
    "ionic": "ionic",
    "mana": "mana",
    "erdma": "erdma",
    "rxe": "rxe",
    "siw": "siw",
    "cxgb4": "cxgb4",
    "bnxt": "bnxt_re",
    "ice": "irdma",
    "i40e": "irdma",
    "hns": "hns",
    "qed": "qedr",
    "rdma_rxe": "rxe",
}
"""rdma-core's provider, by the start of the kernel driver's name."""


def _runs_as_root(job: JobOnNode) -> bool:
    """Say whether the container runs as root. Seen from outside, it does unless its spec says otherwise."""
    inside = job.container.inside
    return inside.root if inside else not job.container.non_root


def _asks_for_ipc_lock(job: JobOnNode) -> bool:
    return job.container.adds_ipc_lock or job.container.privileged


def _why_ipc_lock_is_futile(job: JobOnNode) -> str:
    """Add a sentence on why IPC_LOCK does not help this container, or nothing."""
    if not job.container.host_users:
        return " IPC_LOCK does nothing in a user namespace."
    if _asks_for_ipc_lock(job) and not _runs_as_root(job):
        return " IPC_LOCK does nothing for a user other than root."
    return ""


def _lift_memlock(job: JobOnNode) -> str:
    """Write the fix that lets the container lock memory."""
    context: dict[str, object] = {}
    otherwise = "grant IPC_LOCK"
    if not _runs_as_root(job):
        context = {"runAsUser": 0, "runAsNonRoot": False}
        otherwise = "run as root with IPC_LOCK"
    if not job.container.host_users:
        otherwise = "drop the pod's hostUsers: false and run as root with IPC_LOCK"
    context["capabilities"] = {"add": ["IPC_LOCK"]}
    remedy = f"Set LimitMEMLOCK=infinity for the node's container runtime, or {otherwise}:"
    return job.fix(remedy, {"securityContext": context})


def _lockable_bytes(job: JobOnNode) -> float:
    """Find how much the job may lock. Where no limit is seen to bind it, that is infinite."""
    inside = job.container.inside
    if not inside or not inside.memlock or inside.ipc_lock:
        return math.inf
    soft, hard = inside.memlock
    if not job.container.raises_memlock:
        return soft
    # With SYS_RESOURCE root can raise the hard limit too, and then its command's `ulimit` is all that counts.
    return math.inf if inside.sys_resource else hard


def memlock(job: JobOnNode) -> Iterator[Notice]:
    """Note a limit on locked memory that is too low, or an IPC_LOCK that will not lift it."""
    futile = _why_ipc_lock_is_futile(job)
    limit = _lockable_bytes(job)
    if limit <= _LARGEST_DEFAULT_MEMLOCK:
        size = f"{limit / 2**20:g} MiB" if limit >= 2**20 else f"{limit / 2**10:g} KiB"
        message = f"The container may lock only {size}, so registering memory fails with ENOMEM.{futile}"
        yield Notice("error", message, fix=_lift_memlock(job))
    elif not job.container.inside and _asks_for_ipc_lock(job) and futile:
        message = f"The runtime's limit on locked memory holds, and is often 8 MiB.{futile}"
        yield Notice("info", message, fix=_lift_memlock(job))


def _provider(nic: Nic) -> str | None:
    """Name the provider that a NIC needs, where its kind is known here."""
    driver = nic.driver or nic.name
    return next((provider for start, provider in _PROVIDERS.items() if driver.startswith(start)), None)


def _is_served(nic: Nic, providers: frozenset[str]) -> bool:
    """Say whether one of these providers serves a NIC. Any is taken to serve a NIC of an unknown kind."""
    needed = _provider(nic)
    return needed in providers if needed else bool(providers)


def libraries(job: JobOnNode) -> Iterator[Notice]:
    """Note an image that lacks libibverbs, or the provider for a rail."""
    inside = job.container.inside
    if not inside:
        return
    unserved = [nic for nic in job.rails if not _is_served(nic, inside.providers)]
    if inside.has_libibverbs and not unserved:
        return
    names = [nic.name for nic in unserved]
    needed = sorted({provider for nic in unserved if (provider := _provider(nic))})
    no_provider = f"no {' or '.join(needed)} provider" if needed else "no provider"
    if inside.has_libibverbs:
        message = f"The image's libibverbs has {no_provider}, so it cannot use {listed(names)}."
    elif unserved:
        message = f"The image has no libibverbs.so.1 and {no_provider}."
    else:
        message = "The image has no libibverbs.so.1."

    if job.efa:
        packages = "AWS's EFA installer, which brings rdma-core, libfabric and aws-ofi-nccl"
    elif inside.providers and unserved:
        packages = "a newer rdma-core, or the provider from the NIC's vendor"
    else:
        packages = "libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (Red Hat)"
    fix = job.fix(f"Rebuild the image with {packages}, and run that:", {"image": "YOUR-REBUILT-IMAGE"})
    yield Notice("error", message, names, fix=fix)
