"""Who is joined with whom, round by round. In a round each node has at most one partner.

First the like nodes of each group form a ring, and the groups form one too. That takes at most four rounds for any
fleet, and a fabric that is split in two cannot pass it. Then what failed is repeated with partners that have passed.
Then other rails and the traffic class 0 are tried, only to explain a rail that reaches nobody. Last, where the check
asks for it, the rings are gone round again with each rail joined to the partner's next one.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from gpurdma.check import causes
from gpurdma.check.evidence import FabricLink, LinkEvidence, RailId
from gpurdma.check.members import CheckedNode, RailPosition
from gpurdma.check.pool import NodeSet, PartnerPool
from gpurdma.model.task import MOST_ENDS, End
from gpurdma.model.text import natural

NodePair = list[FabricLink]
"""The links between two nodes in one round. The same node is the near one in all."""
Round = list[NodePair]

MOST_REPEATS = 4
_MOST_EXPLAINING_ROUNDS = 2
_MOST_OTHER_RAILS = 2 * MOST_ENDS
_MOST_LOCAL_ERRORS = 2
_MOST_UNPROVEN_PARTNERS = 3
"""Where a rail has passed on no node, more partners than this would show nothing new."""


def _by_build(nodes: Iterable[CheckedNode]) -> list[list[CheckedNode]]:
    """Sort the nodes that offer a rail into lists of like nodes, each by group, InfiniBand subnet and name."""
    builds = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (natural(node.group), node.subnets, natural(node.name))):
        if node.offered:
            builds[node.build].append(node)
    return list(builds.values())


def _ring(size: int) -> list[tuple[int, int]]:
    """List the edges of a ring: every second one first, so that they fill two rounds, or three if they are odd."""
    path = [(index, index + 1) for index in range(size - 1)]
    edges = path[0::2] + path[1::2]
    if size > 2:
        edges.append((size - 1, 0))
    return edges


def _edges(like_nodes: Sequence[CheckedNode]) -> Iterator[tuple[CheckedNode, CheckedNode]]:
    """Join each group's nodes in a ring, and the groups in another.

    One pair crosses from each group to the next: more would measure how far the uplinks are oversubscribed.
    """
    by_group = defaultdict(list)
    for node in like_nodes:
        by_group[node.group].append(node)
    groups = list(by_group.values())
    for group in groups:
        for one, other in _ring(len(group)):
            yield group[one], group[other]
    for one, other in _ring(len(groups)):
        yield groups[one][-1], groups[other][0]


def _ring_rounds(
    nodes: Iterable[CheckedNode], join: Callable[[CheckedNode, CheckedNode], NodePair]
) -> list[Round]:
    """Lay out the rings, with each pair in the earliest round in which both of its nodes are free."""
    by_number: dict[int, Round] = defaultdict(list)
    busy_in: dict[str, set[int]] = defaultdict(set)
    for like_nodes in _by_build(nodes):
        for near, far in _edges(like_nodes):
            links = join(near, far)
            if not links:
                continue
            busy = busy_in[near.name] | busy_in[far.name]
            number = next(number for number in count() if number not in busy)
            by_number[number].append(links)
            busy_in[near.name].add(number)
            busy_in[far.name].add(number)
    return [by_number[number] for number in sorted(by_number)]


def first_rounds(nodes: Iterable[CheckedNode]) -> list[Round]:
    """Join like rails round the rings."""

    def join(near: CheckedNode, far: CheckedNode) -> NodePair:
        places = [place for place in near.offered if far.offers(place)]
        return [FabricLink(RailId(near.name, place), RailId(far.name, place)) for place in places]

    return _ring_rounds(nodes, join)


def crossing_rounds(evidence: LinkEvidence) -> list[Round]:
    """Join each good rail with its neighbour's next rail, round the rings.

    That chains all rails together. Every pair tries the same two places, so each is a witness for the others.
    """

    def join(near: CheckedNode, far: CheckedNode) -> NodePair:
        links = [
            FabricLink(RailId(near.name, place), RailId(far.name, next_place), "across")
            for place in near.offered
            if (next_place := near.rail_after(place))
        ]
        return [link for link in links if link.near in evidence.good and link.far in evidence.good]

    return _ring_rounds(evidence.nodes.values(), join)


class _Repeater:
    """Finds a node the partner that shows most about its rails that have not passed."""

    def __init__(self, evidence: LinkEvidence, pool: PartnerPool, proven: set[RailPosition]) -> None:
        """`proven` has the places whose rail has passed on some node of this build."""
        self._evidence = evidence
        self._pool = pool
        self._proven = proven
        self._good_at = pool.offering(lambda rail: rail in evidence.good)
        self._open_at = pool.offering(self._is_open)

    def links(self, node: CheckedNode) -> NodePair:
        """Choose the nearest partner of the best kind there is, and join it on each rail that it suits."""
        for candidates in self._candidates(node):
            anyone = 0
            for nodes in candidates.values():
                anyone |= nodes
            if anyone and (partner := self._pool.nearest_free(node, anyone)):
                chosen = self._pool.set_of([partner.name])
                suited = [rail for rail, nodes in candidates.items() if nodes & chosen]
                return [FabricLink(rail, RailId(partner.name, rail.place), "repeat") for rail in suited]
        return []

    def _candidates(self, node: CheckedNode) -> Iterator[dict[RailId, NodeSet]]:
        """Give the partners that would suit each of a node's rails, for each kind of partner from best to worst."""
        evidence = self._evidence
        rails = [RailId(node.name, place) for place in node.offered]
        passed = [rail for rail in rails if rail in evidence.good]
        still_open = [rail for rail in rails if self._is_open(rail)]
        provable = [rail for rail in still_open if rail.place in self._proven]
        unproven = [rail for rail in still_open if rail.place not in self._proven]

        # A new partner that has passed.
        yield {rail: self._good_at[rail.place] & ~self._tried(rail) for rail in provable}
        # A partner that has passed with others, a second time.
        yield {rail: self._good_at[rail.place] & self._tried_once_in_vain(rail) for rail in provable + passed}
        # A new partner that is no better known.
        yield {
            rail: self._open_at[rail.place] & ~self._tried(rail)
            for rail in unproven
            if len(evidence.tried_with(rail)) < _MOST_UNPROVEN_PARTNERS
        }
        # The only partner that it has had, a second time.
        yield {
            rail: self._tried_once_in_vain(rail) for rail in still_open if len(evidence.tried_with(rail)) == 1
        }

    def _is_open(self, rail: RailId) -> bool:
        """Say whether a rail is neither cleared nor blamed, and another try could change that."""
        if rail in self._evidence.good or rail in self._evidence.at_fault:
            return False
        if len(self._evidence.barriers(rail)) >= _MOST_UNPROVEN_PARTNERS:
            return False
        return len(self._evidence.local_errors(rail)) < _MOST_LOCAL_ERRORS

    def _tried(self, rail: RailId) -> NodeSet:
        """Find the partners that a rail has had."""
        return self._pool.set_of(partner.node for partner in self._evidence.tried_with(rail))

    def _tried_once_in_vain(self, rail: RailId) -> NodeSet:
        """Find the partners with which a rail has been tried once, and did not pass."""
        return self._pool.set_of(
            partner.node
            for partner, history in self._evidence.tried_with(rail).items()
            if not history.passed and not history.barrier and len(history.results) == 1
        )


def repeats(evidence: LinkEvidence) -> Round:
    """Choose a round that tries again what has not passed. It is empty once nothing more can be learnt."""
    proven = defaultdict(set)
    for rail in evidence.good:
        proven[evidence.nodes[rail.node].build].add(rail.place)
    pairs = []
    for like_nodes in _by_build(evidence.nodes.values()):
        pool = PartnerPool(like_nodes)
        repeater = _Repeater(evidence, pool, proven[like_nodes[0].build])
        pairs += pool.pair_up(repeater.links)
    return pairs


def _may_be_swapped(place: RailPosition, other: RailPosition) -> bool:
    """Say whether the cable of one place could be in the switch of the other."""
    return other != place and other.link_layer == place.link_layer


class _Explainer:
    """Finds a node a partner on which its rails that reach nobody can try other rails, and the traffic class 0."""

    def __init__(self, evidence: LinkEvidence, pool: PartnerPool) -> None:
        self._evidence = evidence
        self._pool = pool
        self._good_at = pool.offering(lambda rail: rail in evidence.good)
        self._offered_at = pool.offering(lambda rail: True)

    def links(self, node: CheckedNode) -> NodePair:
        """Choose the nearest partner that has something to try. A node gets only one such round."""
        evidence = self._evidence
        rails = [RailId(node.name, place) for place in node.rails]
        cut_off = [rail for rail in rails if self._is_cut_off(rail)]
        if not cut_off or any(rail in evidence.explanations for rail in rails):
            return []
        at_fault = [rail for rail in cut_off if rail in evidence.at_fault]
        to_try_in_class_0 = cut_off if evidence.spec.traffic_class or evidence.spec.service_level else []
        partner = self._pool.nearest_free(node, self._candidates(at_fault, to_try_in_class_0))
        if partner is None:
            return []
        in_class_0 = [
            FabricLink(rail, RailId(partner.name, rail.place), "class 0")
            for rail in to_try_in_class_0
            if partner.offers(rail.place)
        ]
        return in_class_0 + self._to_other_rails(at_fault, partner)

    def _is_cut_off(self, rail: RailId) -> bool:
        """Say whether a rail has passed with nobody, and could not even reach one of its partners."""
        failures = self._evidence.failed_with(rail).values()
        return rail not in self._evidence.good and any(one.cause is causes.UNREACHABLE for one in failures)

    def _candidates(self, at_fault: Sequence[RailId], to_try_in_class_0: Sequence[RailId]) -> NodeSet:
        """Find the partners that have a rail to try, and have passed at each place that is at fault here."""
        candidates = 0
        for rail in to_try_in_class_0:
            candidates |= self._offered_at[rail.place]
        for place, nodes in self._offered_at.items():
            if any(_may_be_swapped(rail.place, place) for rail in at_fault):
                candidates |= nodes
        for rail in at_fault:
            candidates &= self._good_at[rail.place]
        return candidates

    def _to_other_rails(self, at_fault: Sequence[RailId], partner: CheckedNode) -> list[FabricLink]:
        """Join each rail with the partner's unlike rails, as far as one round has room."""
        dead_places = {rail.place for rail in at_fault}

        def likeliest_first(link: FabricLink) -> tuple[bool, int, FabricLink]:
            """Put two swapped cables first, and then the rails next to a dead one."""
            return link.far.place not in dead_places, abs(link.far.place.slot - link.near.place.slot), link

        links = [
            FabricLink(rail, RailId(partner.name, place), "other rail")
            for rail in at_fault
            for place in partner.offered
            if _may_be_swapped(rail.place, place)
        ]
        return sorted(links, key=likeliest_first)[:_MOST_OTHER_RAILS]


def explanations(evidence: LinkEvidence) -> Round:
    """Choose a round that looks for the reason why some rails reach nobody."""
    if not evidence.failures:
        return []
    pairs = []
    for like_nodes in _by_build(evidence.nodes.values()):
        pool = PartnerPool(like_nodes)
        pairs += pool.pair_up(_Explainer(evidence, pool).links)
    return pairs


def rounds(evidence: Callable[[], LinkEvidence]) -> Generator[tuple[str, Round], None, None]:
    """Give every round of a check, with its purpose in words. `evidence` gives all that is known when it is called."""
    for pairs in first_rounds(evidence().nodes.values()):
        yield "joining like rails", pairs
    known = evidence()
    for purpose, choose, most in (
        ("repeating what did not pass", repeats, MOST_REPEATS),
        ("looking for the cause", explanations, _MOST_EXPLAINING_ROUNDS),
    ):
        for _ in range(most):
            pairs = choose(known)
            if not pairs:
                break
            yield purpose, pairs
            known = evidence()
    if known.spec.cross_rails:
        for pairs in crossing_rounds(known):
            yield "joining unlike rails", pairs


def end_of(node: CheckedNode, place: RailPosition, link: FabricLink) -> End:
    """Describe a node's end of a link to its agent. A link that is never timed uses no GPU."""
    end = node.rails[place].end
    if link.may_be_timed:
        return end
    if link.purpose == "class 0":
        return End(nic=end.nic)
    return End(nic=end.nic, traffic_class=end.traffic_class, service_level=end.service_level)


@dataclass
class _Batch:
    """Links that run at once, and the hardware that their streams use."""

    links: list[FabricLink] = field(default_factory=list)
    in_use: set[tuple[str, str, str]] = field(default_factory=set)


def _hardware_of(link: FabricLink, near: CheckedNode, far: CheckedNode) -> set[tuple[str, str, str]]:
    """Find the GPUs and the NICs' PCI slots that a link's streams fill, each as a node, a kind and an address."""
    hardware = set()
    for node, place in ((near, link.near.place), (far, link.far.place)):
        rail = node.rails[place]
        if rail.end.gpu and link.may_be_timed:
            hardware.add((node.name, "gpu", rail.end.gpu))
            hardware.add((node.name, "slot", rail.pci_slot))
    return hardware


def batches(pair: NodePair, near: CheckedNode, far: CheckedNode) -> list[list[FabricLink]]:
    """Split a pair's links into those that can run at once.

    Two streams through one GPU or slot would halve each other.
    """
    made: list[_Batch] = []
    for link in pair:
        needed = _hardware_of(link, near, far)
        fitting = (batch for batch in made if len(batch.links) < MOST_ENDS and not batch.in_use & needed)
        batch = next(fitting, None)
        if batch is None:
            batch = _Batch()
            made.append(batch)
        batch.links.append(link)
        batch.in_use |= needed
    return [batch.links for batch in made]
