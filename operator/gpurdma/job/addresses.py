"""Whether a container has an address on its RoCE rails.

A RoCE connection starts from a GID, which the kernel makes of an address on the NIC's network interface. A process
can use only those of its own network namespace, so the device alone is not enough.
"""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.job import settings
from gpurdma.job.container import VerbsDevice
from gpurdma.job.placement import JobOnNode
from gpurdma.model.observations import Nic
from gpurdma.model.text import listed

MULTUS = "k8s.v1.cni.cncf.io/networks"
HOST_NETWORK = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
REMEDY = f"Attach each rail's network with the pod's annotation {MULTUS}, or use the node's network:"
_EFFECT = "Connecting a queue pair then fails, in ibv_modify_qp."


def has_no_network_on_rails(job: JobOnNode) -> bool:
    """Say whether the rails are RoCE, and the spec gives the pod only the cluster's own network."""
    container = job.container
    is_roce = bool(job.rails) and all(nic.network == "roce" for nic in job.rails)
    return is_roce and not (container.host_network or container.has_second_network)


def _may_connect(device: VerbsDevice, nic: Nic) -> bool:
    """Say whether a device has a usable GID, or may. A link-local one serves only on a rail that has no subnet."""
    is_further_port = ":" in nic.name
    if device.gids is None or is_further_port:
        return True
    return any(not gid.is_link_local or not nic.subnet for gid in device.gids)


def _rails_without_gid(job: JobOnNode) -> list[Nic]:
    """List the rails whose devices have no usable GID, where that leaves a GPU of the job with no rail."""
    held = {nic.name: [each for each in job.devices if each.name in job.names_of(nic)] for nic in job.rails}
    without = [
        nic
        for nic in job.rails
        if held[nic.name] and not any(_may_connect(each, nic) for each in held[nic.name])
    ]
    stranded = job.rails_of(job.stranded(nic for nic in job.rails if nic not in without))
    return [nic for nic in without if nic in stranded]


def _fix(job: JobOnNode) -> str:
    container = job.container
    if container.host_network:
        return (
            "Give the rails' interfaces an address on the node. A virtual function has none of its parent's."
        )
    if container.has_second_network:
        return (
            "Attach a network for each of these rails, and see that its IPAM gives the interface an address."
        )
    return job.fix(REMEDY, {}, HOST_NETWORK)


def missing(job: JobOnNode) -> Iterator[Notice]:
    """Note RoCE rails on which the pod has no address, or else a pinned GID index that is of no use.

    A container that has no device at all is not noted, as the fix for that brings an address too.
    """
    container = job.container
    may_have_devices = job.devices if container.inside else container.privileged or container.device_sources
    if not may_have_devices:
        return
    were_read = any(device.gids is not None for device in job.devices)
    if without := [nic.name for nic in _rails_without_gid(job)]:
        message = f"The pod's own network has no address on {listed(without)}, so it has no usable GID there."
        yield Notice("error", f"{message} {_EFFECT}", without, fix=_fix(job))
    elif not were_read and has_no_network_on_rails(job):
        message = "The rails are RoCE, and the pod has neither hostNetwork nor an attached network, so it has no GID."
        yield Notice("error", f"{message} {_EFFECT}", [nic.name for nic in job.rails], fix=_fix(job))
    else:
        yield from settings.gid_conflicts(job)
