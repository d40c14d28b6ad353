"""What a container needs before any library can use a NIC: a device file, memory to lock and libibverbs."""

import math
from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.job.placement import JobOnNode
from gpurdma.model.observations import Nic
from gpurdma.model.text import listed

EFA_RESOURCE = "vpc.amazonaws.com/efa"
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


def _units_to_ask_for(job: JobOnNode, offered: dict[str, int]) -> dict[str, int]:
    """Work out how much of each RDMA resource the container needs for its GPUs' share of the rails."""
    share = math.ceil(len(job.rails) * job.gpu_count / max(len(job.gpus), 1))
    units = {}
    for name, count in sorted(offered.items()):
        # One unit of the shared plugin's resource brings all of its NICs, and it offers far more units than NICs.
        one_is_enough = name.startswith("rdma/") or len(offered) > 1
        units[name] = 1 if one_is_enough else max(1, min(share, count))
    return units


def _ask_for_rails(job: JobOnNode) -> str:
    """Write the fix that gives the container its rails."""
    offered = dict(job.offered)
    if not offered and job.efa:
        offered = {EFA_RESOURCE: len(job.rails)}
    if offered:
        which = "resource" if len(offered) == 1 else "resources, or those of them that hold its rails"
        limits = _units_to_ask_for(job, offered)
        return job.fix(f"Ask for the node's RDMA {which}:", {"resources": {"limits": limits}})
    remedy = "The node is not seen to offer an RDMA resource."
    if modules := job.machine.host.unloaded_modules:
        remedy += f" Its device plugin may be waiting for {' and '.join(modules)}: load that on the node."
    remedy += (
        " Install a device plugin or a DRA driver for its NICs and ask for them, or give the container all of the"
        " host's devices:"
    )
    return job.fix(remedy, {"securityContext": {"privileged": True}})


def _why_no_device(job: JobOnNode) -> str | None:
    """Say why the container can open no verbs device, where that is shown."""
    container = job.container
    inside = container.inside
    if job.devices or (not inside and (container.privileged or container.device_sources)):
        return None
    if inside and inside.devices:
        cause = ": a hostPath volume grants no device" if container.mounts_devices else ""
        return f"The container may not open {listed(device.file for device in inside.devices)}{cause}."
    if inside:
        asked = f", although it has {listed(container.device_sources)}" if container.device_sources else ""
        return f"The container has no verbs device under /dev/infiniband{asked}."
    if container.mounts_devices:
        return (
            "The container mounts /dev/infiniband and is not privileged: a hostPath volume grants no device."
        )
    return "The container asks for no RDMA resource or claim, and is not privileged."


def devices(job: JobOnNode) -> Iterator[Notice]:
    """Note a container that has no verbs device, or none that is a rail of one of its GPUs."""
    if not job.rails:
        return
    if cause := _why_no_device(job):
        message = f"{cause} NCCL then falls back to TCP without a word."
        yield Notice("error", message, [nic.name for nic in job.rails], fix=_ask_for_rails(job))
    elif stranded := job.stranded(nic for nic in job.rails if job.names_of(nic)):
        missing = [nic.name for nic in job.rails_of(stranded)]
        message = (
            f"The container has {listed(device.name for device in job.devices)}, and no rail of GPU"
            f" {listed(gpu.pci for gpu in stranded)}: it lacks {listed(missing)}."
        )
        fix = (
            "For part of a node, the kubelet's Topology Manager or a claim's constraint keeps GPUs and NICs"
            f" together. {_ask_for_rails(job)}"
        )
        yield Notice("error", message, missing, fix=fix)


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
