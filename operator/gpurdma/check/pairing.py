"""Who is joined with whom, round by round. In a round each node has at most one partner.

First the like nodes of each group form a ring, and the groups form one too. That takes at most four rounds for any
fleet, and a fabric that is split in two cannot pass it. Then what failed is repeated with partners that have passed.
Last, other rails and the traffic class 0 are tried, only to explain a rail that reaches nobody.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import count, islice

from gpurdma.check import causes
from gpurdma.check.evidence import FabricLink, LinkEvidence, RailId
from gpurdma.check.members import CheckedNode, RailPosition
from gpurdma.model.task import MOST_ENDS, End
from gpurdma.model.text import natural

NodePair = list[FabricLink]
"""The links between two nodes in one round. The same node is the near one in all."""
Round = list[NodePair]

MOST_REPEATS = 4
_MOST_EXPLAINING_ROUNDS = 2
_MOST_OTHER_RAILS = 2 * MOST_ENDS
_MOST_BLIND_PARTNERS = 3
"""Where a rail has passed on no node, more partners than this would show nothing new."""


def _builds(members: Iterable[CheckedNode]) -> list[list[CheckedNode]]:
    builds = defaultdict(list)
    for member in sorted(members, key=lambda member: (natural(member.group), natural(member.name))):
        if any(map(member.offers, member.rails)):
            builds[member.build].append(member)
    return list(builds.values())


def _ring(size: int) -> list[tuple[int, int]]:
    """Every second edge first, so that they fill two rounds, or three if their number is odd."""
    edges = [(index, (index + 1) % size) for index in range(size if size > 2 else size - 1)]
    return sorted(edges, key=lambda edge: 2 if edge[1] == 0 else edge[0] % 2)


def _edges(like: Sequence[CheckedNode]) -> Iterator[tuple[CheckedNode, CheckedNode]]:
    """One pair crosses from each group to the next: more would measure how far the uplinks are oversubscribed."""
    by_name = defaultdict(list)
    for member in like:
        by_name[member.group].append(member)
    groups = list(by_name.values())
    for group in groups:
        yield from ((group[one], group[other]) for one, other in _ring(len(group)))
    yield from ((groups[one][-1], groups[other][0]) for one, other in _ring(len(groups)))


def first_rounds(members: Iterable[CheckedNode]) -> list[Round]:
    rounds: dict[int, Round] = defaultdict(list)
    taken: dict[str, set[int]] = defaultdict(set)
    for near, far in (edge for like in _builds(members) for edge in _edges(like)):
        if places := [place for place in near.rails if near.offers(place) and far.offers(place)]:
            number = next(number for number in count() if number not in taken[near.name] | taken[far.name])
            rounds[number].append(
                [FabricLink(RailId(near.name, place), RailId(far.name, place)) for place in places]
            )
            taken[near.name].add(number)
            taken[far.name].add(number)
    return [rounds[number] for number in sorted(rounds)]


def _match(
    evidence: LinkEvidence, wishes: Callable[[CheckedNode, Sequence[CheckedNode]], Iterator[NodePair]]
) -> Round:
    """Gives each free node the first of its wishes. They are made among the free nodes, the nearest first."""
    meetings = []
    for like in _builds(evidence.members.values()):
        taken: set[str] = set()
        for index, member in enumerate(like):
            if member.name in taken:
                continue
            free = [other for other in (*like[index + 1 :], *like[:index]) if other.name not in taken]
            free.sort(key=lambda other: other.group != member.group)
            if meeting := next(filter(None, wishes(member, free)), None):
                meetings.append(meeting)
                taken |= {member.name, meeting[0].far.node}
    return meetings


def repeats(evidence: LinkEvidence) -> Round:
    """Empty once nothing more can be learnt."""
    good, tries = evidence.good, evidence.tries
    proven = {(evidence.members[spot.node].build, spot.place) for spot in good}

    def is_open(spot: RailId) -> bool:
        hindrances = sum(spot in dict(one.hindered) for tried in tries[spot].values() for one in tried)
        return spot not in good and not evidence.is_guilty(spot) and hindrances < 2

    def again(own: RailId, other: RailId) -> bool:
        """A link that was tried once, and did not pass."""
        tried = tries[own].get(other, ())
        return len(tried) == 1 and (other in evidence.failures[own] or not evidence.tells(tried[0]))

    def wishes(member: CheckedNode, free: Sequence[CheckedNode]) -> Iterator[NodePair]:
        spots = [RailId(member.name, place) for place in member.rails if member.offers(place)]
        unsettled, passed = list(filter(is_open, spots)), [spot for spot in spots if spot in good]
        blind = [
            spot
            for spot in unsettled
            if (member.build, spot.place) not in proven and len(tries[spot]) < _MOST_BLIND_PARTNERS
        ]
        seeking = [spot for spot in unsettled if (member.build, spot.place) in proven]
        doubted = [spot for spot in passed if any(again(spot, other) for other in tries[spot])]
        preferences: list[tuple[list[RailId], Callable[[RailId, RailId], bool]]] = [
            (seeking, lambda own, other: other in good and other not in tries[own]),
            (seeking + doubted, lambda own, other: other in good and again(own, other)),
            (blind, lambda own, other: other not in tries[own] and is_open(other)),
            ([spot for spot in unsettled if len(tries[spot]) == 1], again),
        ]
        for own_spots, suits in preferences:
            for partner in free if own_spots else ():
                pairs = [
                    (own, RailId(partner.name, own.place)) for own in own_spots if partner.offers(own.place)
                ]
                yield [FabricLink(own, other, "repeat") for own, other in pairs if suits(own, other)]

    return _match(evidence, wishes)


def explanations(evidence: LinkEvidence) -> Round:
    """For the rails that reach nobody, and have had none."""

    def is_cut_off(spot: RailId) -> bool:
        failed = [failure.cause for failure in evidence.failures[spot].values()]
        return causes.UNREACHABLE in failed and spot not in evidence.good

    def links(dead: Sequence[RailId], partner: CheckedNode) -> NodePair:
        def far(place: RailPosition) -> RailId:
            return RailId(partner.name, place)

        guilty = [spot for spot in dead if evidence.is_guilty(spot)]
        if not all(partner.offers(spot.place) and far(spot.place) in evidence.good for spot in guilty):
            return []
        # Two swapped cables are the likeliest, and then the rails next to a dead one.
        others = sorted(
            (RailId(own.node, place) not in guilty, abs(place.slot - own.place.slot), own, place)
            for own in guilty
            for place in partner.rails
            if place != own.place and place.link_layer == own.place.link_layer and partner.offers(place)
        )
        crossed = [
            FabricLink(own, far(place), "other rail") for *_, own, place in islice(others, _MOST_OTHER_RAILS)
        ]
        classed = [own for own in dead if evidence.spec.traffic_class and partner.offers(own.place)]
        return [FabricLink(own, far(own.place), "class 0") for own in classed] + crossed

    def wishes(member: CheckedNode, free: Sequence[CheckedNode]) -> Iterator[NodePair]:
        spots = [RailId(member.name, place) for place in member.rails]
        if (dead := list(filter(is_cut_off, spots))) and not any(map(evidence.explanations.get, spots)):
            yield from (links(dead, partner) for partner in free)

    return _match(evidence, wishes)


def rounds(evidence: Callable[[], LinkEvidence]) -> Generator[tuple[str, Round], None, None]:
    """Every round of a check, with its purpose in words. `evidence` gives all that is known when it is called."""
    for meetings in first_rounds(evidence().members.values()):
        yield "joining like rails", meetings
    for purpose, choose, most in (
        ("repeating what did not pass", repeats, MOST_REPEATS),
        ("looking for the cause", explanations, _MOST_EXPLAINING_ROUNDS),
    ):
        for _ in range(most):
            if not (meetings := choose(evidence())):
                break
            yield purpose, meetings


def end_of(member: CheckedNode, place: RailPosition, link: FabricLink) -> End:
    end = member.rails[place].end
    if link.explains:
        return End(nic=end.nic, traffic_class=0 if link.purpose == "class 0" else end.traffic_class)
    return end


def batches(meeting: NodePair, near: CheckedNode, far: CheckedNode) -> list[list[FabricLink]]:
    """The links that run at once. Two streams through one GPU or one card would halve each other."""
    made: list[tuple[list[FabricLink], set[object]]] = []
    for link in meeting:
        rails = [(near.name, near.rails[link.near.place]), (far.name, far.rails[link.far.place])]
        timed = [(node, rail) for node, rail in rails if rail.end.gpu and not link.explains]
        needs: set[object] = {
            (node, part) for node, rail in timed for part in (rail.end.gpu, ("card", rail.card))
        }
        fitting = next((one for one in made if len(one[0]) < MOST_ENDS and not one[1] & needs), None)
        if fitting is None:
            made.append(fitting := ([], set()))
        fitting[0].append(link)
        fitting[1].update(needs)
    return [links for links, _ in made]
