"""What a container needs before any library can use a NIC: a device file, memory to lock and libibverbs."""

import math
from collections.abc import Iterator

from gpurdma.job.placement import JobOnNode, Obstacle, listed
from gpurdma.model.observations import Nic

EFA_RESOURCE = "vpc.amazonaws.com/efa"
_LARGEST_DEFAULT_MEMLOCK = 64 << 20
"""Runtimes hand down 64 KiB, or 8, 16 or 64 MiB. A higher limit is somebody's choice."""
_PROVIDERS = {
    **{
        name: name
        for name in ("mlx5", "mlx4", "efa", "irdma", "ionic", "mana", "erdma", "rxe", "siw", "cxgb4")
    },
    "bnxt": "bnxt_re",
    "ice": "irdma",
    "i40e": "irdma",
    "hns": "hns",
    "qed": "qedr",
    "rdma_rxe": "rxe",
}
"""rdma-core's provider, by the start of the kernel driver's name."""


def _ask_for_rails(job: JobOnNode) -> tuple[str, dict[str, object]]:
    offered = dict(job.offered) or ({EFA_RESOURCE: len(job.rails)} if job.efa else {})
    modules = " and ".join(job.machine.host.unloaded_modules or ())
    load = f" Its device plugin may be waiting for {modules}: load that on the node." if modules else ""
    if not offered:
        return (
            f"The node is not seen to offer an RDMA resource.{load} Install a device plugin or a DRA driver for its"
            " NICs and ask for them, or give the container all of the host's devices:",
            {"securityContext": {"privileged": True}},
        )
    share = math.ceil(len(job.rails) * job.gpu_count / max(len(job.gpus), 1))
    # One unit of the shared plugin's resource brings all of its NICs, and it offers far more units than NICs.
    limits = {
        name: 1 if name.startswith("rdma/") or len(offered) > 1 else max(1, min(share, count))
        for name, count in sorted(offered.items())
    }
    which = "resource" if len(limits) == 1 else "resources, or those of them that hold its rails"
    return f"Ask for the node's RDMA {which}:", {"resources": {"limits": limits}}


def _why_no_device(job: JobOnNode) -> str | None:
    container, inside = job.container, job.container.inside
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


def devices(job: JobOnNode) -> Iterator[Obstacle]:
    if not job.rails:
        return
    if cause := _why_no_device(job):
        message = f"{cause} NCCL then falls back to TCP without a word."
        yield Obstacle(message, *_ask_for_rails(job), [nic.name for nic in job.rails])
    elif stranded := job.stranded(nic for nic in job.rails if job.names_of(nic)):
        missing = [nic.name for nic in job.rails_of(stranded)]
        remedy, change = _ask_for_rails(job)
        yield Obstacle(
            f"The container has {listed(device.name for device in job.devices)}, and no rail of GPU"
            f" {listed(gpu.pci for gpu in stranded)}: it lacks {listed(missing)}.",
            "For part of a node, the kubelet's Topology Manager or a claim's constraint keeps GPUs and NICs"
            f" together. {remedy}",
            change,
            missing,
        )


def memlock(job: JobOnNode) -> Iterator[Obstacle]:
    container, inside = job.container, job.container.inside
    root = inside.root if inside else not container.non_root
    granted = container.adds_ipc_lock or container.privileged
    context: dict[str, object] = {} if root else {"runAsUser": 0, "runAsNonRoot": False}
    change = {"securityContext": context | {"capabilities": {"add": ["IPC_LOCK"]}}}
    runtime = "Set LimitMEMLOCK=infinity for the node's container runtime"
    remedy = f"{runtime}, or " + ("grant IPC_LOCK:" if root else "run as root with IPC_LOCK:")
    futile = " IPC_LOCK does nothing for a user other than root." if granted and not root else ""
    if not container.host_users:
        futile = " IPC_LOCK does nothing in a user namespace."
        remedy = f"{runtime}, or drop the pod's hostUsers: false and run as root with IPC_LOCK:"
    if not inside and granted and futile:
        message = f"The runtime's limit on locked memory holds, and is often 8 MiB.{futile}"
        yield Obstacle(message, remedy, change, severity="info")
    elif inside and inside.memlock and not inside.ipc_lock:
        limit = inside.memlock[container.raises_memlock]
        # With SYS_RESOURCE root can raise the hard limit too, and then its command's `ulimit` is all that counts.
        if limit <= _LARGEST_DEFAULT_MEMLOCK and not (container.raises_memlock and inside.sys_resource):
            size = f"{limit / 2**20:g} MiB" if limit >= 2**20 else f"{limit / 2**10:g} KiB"
            message = f"The container may lock only {size}, so registering memory fails with ENOMEM.{futile}"
            yield Obstacle(message, remedy, change)


def _provider(nic: Nic) -> str | None:
    driver = nic.driver or nic.name
    return next((provider for start, provider in _PROVIDERS.items() if driver.startswith(start)), None)


def libraries(job: JobOnNode) -> Iterator[Obstacle]:
    if not (inside := job.container.inside):
        return
    # A NIC of a kind that is not known here is taken to be served by any provider.
    unserved = [
        nic
        for nic in job.rails
        if not inside.providers or (_provider(nic) and _provider(nic) not in inside.providers)
    ]
    if inside.has_libibverbs and not unserved:
        return
    kinds = " or ".join(sorted({provider for nic in unserved if (provider := _provider(nic))}))
    provider = f"no {kinds} provider" if kinds else "no provider"
    if not inside.has_libibverbs:
        message = "The image has no libibverbs.so.1" + (f" and {provider}." if unserved else ".")
    else:
        message = (
            f"The image's libibverbs has {provider}, so it cannot use {listed(n.name for n in unserved)}."
        )
    packages = "libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (Red Hat)"
    if job.efa:
        packages = "AWS's EFA installer, which brings rdma-core, libfabric and aws-ofi-nccl"
    elif inside.providers and unserved:
        packages = "a newer rdma-core, or the provider from the NIC's vendor"
    remedy = f"Rebuild the image with {packages}, and run that:"
    yield Obstacle(message, remedy, {"image": "YOUR-REBUILT-IMAGE"}, [nic.name for nic in unserved])
