"""Whether a job's pods send to each other between nodes. Replicas that each serve a whole model do not."""

from collections.abc import Sequence

from gpurdma.job.answer import BETWEEN_NODES
from gpurdma.job.member import Member


def spans_nodes(members: Sequence[Member]) -> bool:
    return len({member.node.name for member in members if member.node and member.has_gpu}) > 1


def talk_between_nodes(members: Sequence[Member]) -> bool:
    """Say whether a spec, a log, a kernel or an open connection shows that pods on different nodes work together."""
    placed = [(member, member.node.name) for member in members if member.node and member.has_gpu]
    node_at = {address: node for member, node in placed for address in member.life.addresses}
    return spans_nodes(members) and any(
        member.names_peers
        or member.logged.transport in BETWEEN_NODES
        or (member.user and member.user.transport in BETWEEN_NODES)
        or any(node_at.get(address, node) != node for address in member.connected_to)
        for member, node in placed
    )
