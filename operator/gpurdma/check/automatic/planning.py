"""Which automatic checks start now.

Nodes that are due out of turn go first, and share a check where they share a pool. For routine checks each pool is cut
into blocks of neighbours, which need no further partners, and whose turns are spread evenly over the interval.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from gpurdma.check.automatic.candidates import Candidate, LinkCheckSettings, Pool
from gpurdma.check.automatic.due import Reason, routine_time, urgent_reason
from gpurdma.check.automatic.partners import PARTNERS, PartnerPool, pools_of
from gpurdma.check.automatic.survey import Survey

MOST_AT_ONCE: Final = 64
"""The nodes in all automatic checks together, partners included."""
_BLOCK = 16
_CROWD = 8
"""So many nodes are each other's partners. One that then fails gets a second check, with partners of its own."""
_CATCHING_UP = 2
"""Routine checks that are overdue, as after an outage, come at most this many times as fast as usual."""


class Occupied(NamedTuple):
    """The nodes in checks that run or wait."""

    automatic: Set[str] = frozenset()
    """These are free again in seconds, so a node waits for its best partners."""
    others: Set[str] = frozenset()


@dataclass
class PlannedCheck:
    """One check to make."""

    reasons: dict[str, Reason] = field(default_factory=dict)
    """Why each of its nodes is due. Mere partners have no entry."""
    nodes: dict[str, Candidate] = field(default_factory=dict)


class Plan(NamedTuple):
    """What to do now."""

    checks: list[PlannedCheck]
    next_routine: float
    """No routine check starts before this time. It is to be passed to the next call."""


def plan(
    candidates: Iterable[Candidate],
    settings: LinkCheckSettings,
    occupied: Occupied,
    now: float,
    next_routine: float,
) -> Plan:
    """Decide which checks to make at this moment."""
    pools = {pool: nodes for pool, nodes in pools_of(candidates).items() if len(nodes) > 1}
    taken = occupied.automatic | occupied.others
    free = [node for nodes in pools.values() for node in nodes if node.name not in taken]
    urgent = [(node, reason) for node in free if (reason := urgent_reason(node, settings, now))]
    urgent.sort(key=lambda due: list(Reason).index(due[1]))
    room = MOST_AT_ONCE - len(occupied.automatic)
    if len(urgent) > room and room < MOST_AT_ONCE // 2:
        # To fill each small gap as it opens would make many small checks, each with partners of its own.
        return Plan([], next_routine)
    packer = _Packer(pools, occupied, now)
    checks = packer.pack(urgent)
    if checks or now < next_routine:
        return Plan(checks, next_routine)
    blocks = [block for nodes in pools.values() for block in _blocks(nodes)]
    for due in _due_blocks(blocks, settings.interval, now):
        if checks := packer.pack([(node, Reason.ROUTINE) for node in due if node.name not in taken]):
            return Plan(checks, now + settings.interval / len(blocks) / _CATCHING_UP)
    return Plan([], next_routine)


def _blocks(nodes: Sequence[Candidate]) -> Iterator[Sequence[Candidate]]:
    """Cut a pool into blocks of about the same size."""
    count = math.ceil(len(nodes) / _BLOCK)
    for index in range(count):
        yield nodes[index * len(nodes) // count : (index + 1) * len(nodes) // count]


def _due_blocks(blocks: Sequence[Sequence[Candidate]], interval: float, now: float) -> list[list[Candidate]]:
    """List the nodes of each block whose turn has come, the most overdue block first."""
    overdue = []
    for index, block in enumerate(blocks):
        phase = math.floor(interval * index / len(blocks))
        times = [routine_time(node, phase, interval) for node in block]
        if due := [node for node, time in zip(block, times, strict=True) if time <= now]:
            overdue.append((min(times), index, due))
    return [due for _, _, due in sorted(overdue)]


class _Packer:
    """Puts nodes that are due into one check for each pool, with their partners."""

    def __init__(self, pools: dict[Pool, list[Candidate]], occupied: Occupied, now: float) -> None:
        self._pools = pools
        self._occupied = occupied
        self._now = now
        self._partner_pools: dict[Pool, PartnerPool] = {}
        self._surveys: dict[Pool, Survey] = {}

    def pack(self, due: Sequence[tuple[Candidate, Reason]]) -> list[PlannedCheck]:
        """Take the nodes in their order, for as long as there is room."""
        room = MOST_AT_ONCE - len(self._occupied.automatic)
        crowds = Counter(node.pool for node, _ in due[:room] if not node.is_in_doubt)
        checks: dict[Pool, PlannedCheck] = {}
        for node, reason in due:
            is_in_a_crowd = crowds[node.pool] >= _CROWD and not node.is_in_doubt
            members = [node] if is_in_a_crowd else self._with_partners(node)
            if not members:
                continue
            check = checks.setdefault(node.pool, PlannedCheck())
            room -= sum(member.name not in check.nodes for member in members)
            if room < 0:
                break
            check.reasons[node.name] = reason
            check.nodes |= {member.name: member for member in members}
        return [
            check for pool, check in checks.items() if len(check.nodes) >= self._fewest(pool, crowds[pool])
        ]

    def _fewest(self, pool: Pool, crowd: int) -> int:
        """Give the size below which a check waits. A crowd may have lost its room to the partners of others."""
        return min(PARTNERS + 1, len(self._pools[pool])) if crowd >= _CROWD else 2

    def _with_partners(self, node: Candidate) -> list[Candidate]:
        """List a node and its partners, or nobody while it must wait for them."""
        if node.pool not in self._partner_pools:
            available = [other for other in self._pools[node.pool] if other.name not in self._occupied.others]
            self._partner_pools[node.pool] = PartnerPool(available, self._now)
            self._surveys[node.pool] = Survey(available)
        partners = self._partner_pools[node.pool].choose(node) + self._surveys[node.pool].scouts(node)
        if not partners or any(partner.name in self._occupied.automatic for partner in partners):
            return []
        sample = self._surveys[node.pool].sample(node)
        free = [other for other in sample if other.name not in self._occupied.automatic]
        return list({member.name: member for member in [node, *partners, *free]}.values())
