"""Judges one pod of a job on its node, for the devices that it has used and the time that it has run."""

from collections.abc import Collection
from dataclasses import replace

from gpurdma.job.container import Container
from gpurdma.job.explanation import explain_job
from gpurdma.job.incidents import is_after_life
from gpurdma.job.member import Member
from gpurdma.job.placement import JobOnNode
from gpurdma.model.resource import Status


def _gpus_seen(member: Member, status: Status) -> list[str]:
    """List the GPUs that the kernel shows a pod to have open, or else those whose rails its log names."""
    if member.user:
        return member.user.gpus
    nics = member.logged_nics
    return [gpu.pci for gpu in status.known_gpus if nics.intersection(gpu.rail_names)]


def seated(
    member: Member, container: Container, like: Container | None = None, nic_drivers: Collection[str] = ()
) -> Member:
    """Add to a pod its explanation, its GPUs and its rails.

    `like` is what was found in a like pod, where this one was not entered. That pod's GPUs are not this one's.
    """
    node = member.node
    if node is None:
        return member
    status = node.status or Status()
    lapse = node.lapse
    in_time = [finding for finding in status.findings if not is_after_life(member, finding.since)]
    if len(in_time) < len(status.findings):
        status = status.but(findings=in_time)
        lapse = lapse or "it has had a fault since the pod ended"

    container = replace(container, logged_libraries=member.logged.libraries)
    like = like and replace(like, logged_libraries=member.logged.libraries)
    seen_gpus = _gpus_seen(member, status)
    own = JobOnNode(container, status, node.offered, seen_gpus=seen_gpus, nic_drivers=nic_drivers)
    judged = (
        JobOnNode(like, status, node.offered, seen_gpus=seen_gpus, nic_drivers=nic_drivers) if like else own
    )
    unseen = member.unseen
    if like and like.inside:
        unseen += ("its own inside: it is taken to be as a like pod that was entered",)
    # On the host's network, the connections of all the node's programs show.
    connected_to = container.inside.connected_to if container.inside and not container.host_network else ()
    return replace(
        member,
        connected_to=frozenset(connected_to),
        gpus=frozenset(gpu.pci for gpu in own.gpus),
        rails=frozenset(nic.name for nic in own.rails),
        knows_gpus=len(own.gpus) == own.gpu_count,
        explanation=explain_job(judged, node.name, lapse),
        unseen=unseen,
    )
