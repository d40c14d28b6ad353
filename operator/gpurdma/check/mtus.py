"""Finds the rails whose MTU is not that of the rails which they reach.

A check connects with the lower of two MTUs, and so passes. Older NCCL connects each end with its own, and fails.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpurdma.check.evidence import PARTNERS_TO_BLAME, LinkEvidence, RailId


class OddMtu(NamedTuple):
    """A rail's MTU, beside the usual one of the rails that it reaches."""

    mtu: int
    usual: int
    others: Sequence[RailId]
    """One rail of each node that has the usual one."""

    @property
    def is_sure(self) -> bool:
        """Whether enough nodes agree on the usual MTU for this rail to be blamed."""
        return len(self.others) >= PARTNERS_TO_BLAME


def _joined_rails(evidence: LinkEvidence) -> Iterator[list[RailId]]:
    """Give each set of like rails that moved bytes among themselves. Separate fabrics may each have their own MTU."""
    seen = set()
    for start in evidence.mtus:
        if start in seen:
            continue
        seen.add(start)
        rails = [start]
        for rail in rails:
            for partner, history in evidence.tried_with(rail).items():
                if partner not in seen and any(result.moved_bytes for result in history.results):
                    seen.add(partner)
                    rails.append(partner)
        yield rails


def odd_mtus(evidence: LinkEvidence) -> Mapping[RailId, OddMtu]:
    """Find the rails that differ from the commonest MTU around them. Of two that are as common, the lower is odd."""
    if len(set(evidence.mtus.values())) < 2:
        return {}
    odd = {}
    for rails in _joined_rails(evidence):
        by_mtu = defaultdict(list)
        for rail in rails:
            if rail in evidence.mtus:
                by_mtu[evidence.mtus[rail]].append(rail)
        _, usual = max((len(alike), mtu) for mtu, alike in by_mtu.items())
        others = by_mtu.pop(usual)
        for mtu, alike in by_mtu.items():
            odd.update(dict.fromkeys(alike, OddMtu(mtu, usual, others)))
    return odd
