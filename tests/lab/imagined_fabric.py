"""A fabric that exists only as rules, and a check carried out on it in one process.

Its nodes are `reports.healthy` ones, so mlx5_N is on rail N. Rails are isolated from each other, unless a spine
joins them. The symptoms are those that soft-RoCE shows for each fault, which tests/fabric holds them to.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from gpurdma.check import pairing
from gpurdma.check.blame import Conclusion, conclude
from gpurdma.check.evidence import LinkEvidence, LinkResult
from gpurdma.check.members import CheckedNode, member_of
from gpurdma.model.check import CheckSpec, CheckStatus
from gpurdma.model.task import End, EndResult, Mode
from tests.lab.reports import healthy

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
TRAFFIC_CLASS = 106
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
    spine: Callable[[Port, Port], bool] = lambda one, other: False
    """Whether a path joins two ports on the switches of unlike rails."""
    mtus: dict[Port, int] = field(default_factory=dict)
    link_local: Collection[Port] = ()
    """The ports that have no address but their link-local one."""

    def send(self, node: str, end: End, peer: Port) -> EndResult:
        result = self._send(node, end, peer)
        if self.mtus:
            result = result.but(mtu=self.mtus.get((node, end.nic), 4096))
        if (node, end.nic) in self.link_local:
            result = result.but(link_local=True)
        return self.lies[node](result) if node in self.lies else result

    def _send(self, node: str, end: End, peer: Port) -> EndResult:
        own = node, end.nic
        faults = {self.faults.get(own), self.faults.get(peer)}
        switches = {self.cabled_to.get(port, port[1]) for port in (own, peer)}
        dropped = "drops classes" in faults and (end.traffic_class or end.service_level)
        isolated = len(switches) > 1 and not self.spine(own, peer)
        if "black hole" in faults or dropped or isolated or self.apart(node, peer[0]):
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


def _black_holes(nodes: Sequence[CheckedNode], number: Callable[[int], int]) -> Fabric:
    """Make a fabric in which each node has one dead rail, whose number follows from the node's own."""
    faults = {}
    for index, node in enumerate(nodes):
        faults[node.name, f"mlx5_{number(index) % len(node.rails)}"] = "black hole"
    return Fabric(faults)


DEAD_RAILS: dict[str, Callable[[Sequence[CheckedNode]], Fabric]] = {
    "healthy": lambda nodes: Fabric(),
    "the same rail dead on each": lambda nodes: _black_holes(nodes, lambda index: 0),
    "the same rail dead on all but two": lambda nodes: _black_holes(nodes[2:], lambda index: 0),
    "another rail dead on each": lambda nodes: _black_holes(nodes, lambda index: index),
}
"""The fabrics in which choosing partners is hardest, each made for a fleet."""


@cache
def _healthy_node(gpus: int, nics_per_gpu: int, mode: Mode) -> CheckedNode:
    return member_of("", "", healthy(gpus, nics_per_gpu), CheckSpec(traffic_class=TRAFFIC_CLASS, mode=mode))


def fleet(
    nodes: int, gpus: int = 2, nics_per_gpu: int = 1, groups: int = 1, mode: Mode = "bandwidth"
) -> list[CheckedNode]:
    """Make like nodes, gpu-0 and so on, that are spread evenly over the groups rack-0 and so on."""
    node = _healthy_node(gpus, nics_per_gpu, mode)
    return [replace(node, name=f"gpu-{n}", group=f"rack-{n * groups // nodes}") for n in range(nodes)]


def run_round(nodes: Mapping[str, CheckedNode], pairs: pairing.Round, fabric: Fabric) -> list[LinkResult]:
    """Send over each link of a round, in both directions."""
    paired = [node for pair in pairs for node in (pair[0].near.node, pair[0].far.node)]
    assert len(paired) == len(set(paired)), "a node has two partners in one round"
    results = []
    for pair in pairs:
        for link in pair:
            near = pairing.end_of(nodes[link.near.node], link.near.place, link)
            far = pairing.end_of(nodes[link.far.node], link.far.place, link)
            there = fabric.send(link.near.node, near, (link.far.node, far.nic))
            back = fabric.send(link.far.node, far, (link.near.node, near.nic))
            results.append(LinkResult(link, there, back))
    return results


def check(nodes: Iterable[CheckedNode], fabric: Fabric, spec: CheckSpec) -> CheckStatus:
    return carry_out(nodes, fabric, spec).status


def carry_out(nodes: Iterable[CheckedNode], fabric: Fabric, spec: CheckSpec) -> Conclusion:
    """Run every round of a check, and conclude it."""
    by_name = {node.name: node for node in nodes}
    results: list[LinkResult] = []
    rounds = 0

    def evidence() -> LinkEvidence:
        return LinkEvidence(by_name.values(), results, spec)

    for _, pairs in pairing.rounds(evidence):
        rounds += 1
        results += run_round(by_name, pairs, fabric)
    conclusion = conclude(evidence())
    return conclusion._replace(status=conclusion.status.but(rounds=rounds))
