"""The devices that a container needs: a GPU, and a verbs device for each GPU's rail."""

import math
import re
from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.job import addresses
from gpurdma.job.placement import JobOnNode
from gpurdma.model.text import joined, listed

EFA_RESOURCE = "vpc.amazonaws.com/efa"
_VIRTUAL_FUNCTIONS = re.compile(r"sriov|vnic|ibp\d|en[ps]\d|(?<![a-z])vfs?(?![a-z])", re.IGNORECASE)
"""Resources whose devices a CNI gives an address. In the node's network they have none."""
_PAIRING = (
    "Have GPU and NIC chosen together: with device plugins, by the kubelet's Topology Manager (single-numa-node), "
    "which knows only NUMA nodes; with DRA, by one claim for both that has a matchAttribute constraint on "
    "resource.kubernetes.io/pcieRoot."
)
_EXCLUSIVE_MODE = (
    "Where `rdma system` on the node says netns exclusive, a pod sees only the RDMA devices that were moved into its "
    f"network. Name a network that chains the RDMA CNI in the pod's annotation {addresses.MULTUS}. Otherwise read "
    "the log of the device plugin or DRA driver, which gave the pod no verbs device: an SR-IOV pool needs isRdma: true."
)


def has_no_gpu(job: JobOnNode) -> bool:
    """Say whether the container is shown to have no GPU. From outside, its image may yet have the runtime add one."""
    inside = job.container.inside
    return bool(inside and not inside.gpus and not job.container.asks_for_gpu and not job.sees_gpus)


def no_gpu(job: JobOnNode) -> Iterator[Notice]:
    """Note a container that has no GPU."""
    if has_no_gpu(job):
        maker = "amd" if any(gpu.vendor == "amd" for gpu in job.gpus) else "nvidia"
        remedy = "If the job runs in another container, name that with -c. Otherwise ask for a GPU:"
        fix = job.fix(remedy, {"resources": {"limits": {f"{maker}.com/gpu": 1}}})
        yield Notice("error", "The container asks for no GPU, and has none.", fix=fix)


def _share_of_rails(job: JobOnNode) -> int:
    return max(1, math.ceil(len(job.rails) * job.gpu_count / max(len(job.gpus), 1)))


def _units_lacking(job: JobOnNode) -> dict[str, int]:
    """Work out the RDMA resources of which the container has too little for its GPUs' share of the rails."""
    offered = dict(job.offered)
    if not offered and job.efa and not job.nic_drivers:
        offered = {EFA_RESOURCE: len(job.rails)}
    units = {}
    for name, count in sorted(offered.items()):
        # One unit of the shared plugin's resource brings all of its NICs, and it offers far more units than NICs.
        one_is_enough = name.startswith("rdma/") or len(offered) > 1
        needed = 1 if one_is_enough else min(_share_of_rails(job), count)
        if needed > job.container.resources.get(name, 0):
            units[name] = needed
    return units


def _ask_for_resources(job: JobOnNode, remedy: str, limits: dict[str, int]) -> str:
    """Write the fix that asks for these resources, and on RoCE for an address as well."""
    change = {"resources": {"limits": limits}}
    if not addresses.has_no_network_on_rails(job):
        return job.fix(f"{remedy}:", change)
    if any(map(_VIRTUAL_FUNCTIONS.search, limits)):
        attach = f"RoCE needs an address too, so name each one's network in the pod's annotation {addresses.MULTUS}"
        return job.fix(f"{remedy}. {attach}:", change)
    return job.fix(f"{remedy}. RoCE needs an address too. {addresses.REMEDY}", change, addresses.HOST_NETWORK)


def _claim_rails(job: JobOnNode) -> str:
    """Write the fix that claims NICs of a DRA driver."""
    remedy = (
        f"The node's NICs are published by {joined(sorted(job.nic_drivers))}. Write a ResourceClaimTemplate for "
        f"{_share_of_rails(job)} of its RDMA devices, and claim that:"
    )
    claims = [{"name": "rails", "resourceClaimTemplateName": "YOUR-TEMPLATE"}]
    return job.fix(remedy, {"resources": {"claims": [{"name": "rails"}]}}, {"resourceClaims": claims})


def _ask_for_rails(job: JobOnNode) -> str:
    """Write the fix for a container that has not asked for all the NICs that it needs."""
    if limits := _units_lacking(job):
        which = "resource" if len(limits) == 1 else "resources, or those of them that hold its rails"
        return _ask_for_resources(job, f"Ask for the node's RDMA {which}", limits)
    if job.nic_drivers:
        return _claim_rails(job)
    remedy = "The node is not seen to offer an RDMA resource."
    if modules := job.machine.host.unloaded_modules:
        remedy += f" Its device plugin may be waiting for {' and '.join(modules)}: load that on the node."
    remedy += " Install a device plugin or a DRA driver for its NICs, and ask for what that offers"
    return _ask_for_resources(job, remedy, {"YOUR-RDMA-RESOURCE": 1})


def _has_asked(job: JobOnNode) -> bool:
    """Say whether the container has asked for NICs. A resource counts unless the node offers a likelier one."""
    container = job.container
    if container.claims_nics or job.offered.keys() & container.resources.keys():
        return True
    return bool(container.device_sources) and not job.offered


def _get_own_rails(job: JobOnNode) -> str:
    """Write the fix for a container whose NICs are not its GPUs' rails."""
    if not _has_asked(job):
        return _ask_for_rails(job)
    if job.container.claims_nics or not _units_lacking(job):
        return _PAIRING
    has_whole_node = job.gpu_count == len(job.machine.gpus)
    return _ask_for_rails(job) if has_whole_node else f"{_PAIRING} {_ask_for_rails(job)}"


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


def missing(job: JobOnNode) -> Iterator[Notice]:
    """Note a container that has no verbs device, or none that is a rail of one of its GPUs."""
    if not job.rails:
        return
    if cause := _why_no_device(job):
        message = f"{cause} Libraries then fall back to TCP, most without a word."
        fix = _EXCLUSIVE_MODE if _has_asked(job) else _ask_for_rails(job)
        yield Notice("error", message, [nic.name for nic in job.rails], fix=fix)
    elif stranded := job.stranded(nic for nic in job.rails if job.names_of(nic)):
        lacking = [nic.name for nic in job.rails_of(stranded)]
        message = (
            f"The container has {listed(device.name for device in job.devices)}, and no rail of GPU"
            f" {listed(gpu.pci for gpu in stranded)}: it lacks {listed(lacking)}."
        )
        yield Notice("error", message, lacking, fix=_get_own_rails(job))


def shut(job: JobOnNode) -> Iterator[Notice]:
    """Note device files that do not open, beside others that do. Only libfabric's EFA provider stops at one."""
    inside = job.container.inside
    files = [device.file for device in inside.devices if not device.opens] if inside else []
    if not (files and job.devices):
        return
    message = f"The container sees {listed(files)}, which it may not open"
    if job.container.mounts_devices:
        message += ": its hostPath volume shows devices that it was not given."
        fix = "Drop the hostPath volume of /dev/infiniband. The resource or claim brings the files that it grants."
    else:
        message += "."
        fix = "Find what puts these files into the container, or what keeps its user from them."
    if job.efa:
        message += (
            " libfabric's EFA provider then gives up on all devices (fi_getinfo: ENODATA), and NCCL uses TCP."
        )
        yield Notice(
            "error", message, fix=f"{fix} Only a libfabric from after August 2026 skips such a device."
        )
    else:
        yield Notice("info", f"{message} Libraries may warn of that, and go on with the others.", fix=fix)
