"""A fabric that exists only as rules, and a check carried out on it in one process.

Its nodes are `reports.healthy` ones, so mlx5_N is on rail N. Rails are isolated from each other. The symptoms are
those that soft-RoCE shows for each fault, which tests/rdma holds them to.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gpurdma.check import pairing
from gpurdma.check.blame import Conclusion, conclude
from gpurdma.check.evidence import LinkEvidence, LinkResult
from gpurdma.check.members import CheckedNode
from gpurdma.model.check import CheckSpec, CheckStatus
from gpurdma.model.task import End, EndResult

Port = tuple[str, str]
"""A node and its NIC."""

CAUSES = {
    "black hole": "PeerUnreachable",
    "small MTU": "MtuMismatch",
    "loses": "PacketLoss",
    "shaped": "LowBandwidth",
    "drops classes": "TrafficClassDropped",
    "corrupts": "DataCorrupted",
}
_NO_ANSWER = "IBV_WC_RETRY_EXC_ERR"


@dataclass
class Fabric:
    faults: dict[Port, str] = field(default_factory=dict)
    """Keys of CAUSES."""
    cabled_to: dict[Port, str] = field(default_factory=dict)
    """The NIC whose switch a port is on, where that is not its own."""
    apart: Callable[[str, str], bool] = lambda one, other: False
    """Whether no path joins two nodes."""
    lies: dict[str, Callable[[EndResult], EndResult]] = field(default_factory=dict)

    def send(self, node: str, end: End, peer: Port) -> EndResult:
        result = self._send(node, end, peer)
        return self.lies[node](result) if node in self.lies else result

    def _send(self, node: str, end: End, peer: Port) -> EndResult:
        own = node, end.nic
        faults = {self.faults.get(own), self.faults.get(peer)}
        switches = {self.cabled_to.get(port, port[1]) for port in (own, peer)}
        dropped = "drops classes" in faults and end.traffic_class
        if "black hole" in faults or dropped or len(switches) > 1 or self.apart(node, peer[0]):
            return EndResult(stage="small", error=_NO_ANSWER)
        if "small MTU" in faults:
            return EndResult(stage="large", error=_NO_ANSWER)
        if "corrupts" in faults:
            return EndResult(stage="compare", error="Mismatch")
        if not end.gpu:
            return EndResult(sent=True)
        if self.faults.get(peer) == "loses":
            return EndResult(sent=True, gbps=170, resent_ppm=9000)
        return EndResult(sent=True, gbps=97 if self.faults.get(peer) == "shaped" else 391)


def check(members: Iterable[CheckedNode], fabric: Fabric, spec: CheckSpec) -> CheckStatus:
    return carry_out(members, fabric, spec).status


def carry_out(members: Iterable[CheckedNode], fabric: Fabric, spec: CheckSpec) -> Conclusion:
    by_name, trials, rounds = {member.name: member for member in members}, list[LinkResult](), 0

    def evidence() -> LinkEvidence:
        return LinkEvidence(by_name.values(), trials, spec)

    for _, meetings in pairing.rounds(evidence):
        rounds += 1
        nodes = [node for meeting in meetings for node in (meeting[0].near.node, meeting[0].far.node)]
        assert len(nodes) == len(set(nodes)), "a node has two partners in one round"
        for link in (link for meeting in meetings for link in meeting):
            near, far = (pairing.end_of(by_name[spot.node], spot.place, link) for spot in link[:2])
            there = fabric.send(link.near.node, near, (link.far.node, far.nic))
            trials.append(
                LinkResult(link, there, fabric.send(link.far.node, far, (link.near.node, near.nic)))
            )
    conclusion = conclude(evidence())
    return conclusion._replace(status=conclusion.status.but(rounds=rounds))
