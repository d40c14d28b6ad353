"""Finds the nodes that the automatic link checks should have reached by now, and have not. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpurdma.controller.labels.links import LinksView
from gpurdma.controller.labels.views import NodeView

_DAY = 86_400
_INTERVALS_MISSED = 2


def untried_nodes(
    nodes: Iterable[tuple[str, NodeView, LinksView]], interval: float, now: float
) -> Iterator[tuple[str, float]]:
    """Yields each node that has a rail untried for two intervals, with the seconds since that rail was tried.

    `nodes` are those whose reports stand. A node that has no possible partner among them is left out.
    """
    partners: defaultdict[tuple[str, str, str], list[tuple[str, float, bool]]] = defaultdict(list)
    for name, node, links in nodes:
        if links.network and links.tried_at is not None and not links.paused:
            partners[links.network, node.zone, node.group].append(
                (name, now - links.tried_at, links.never_reached)
            )
    for group in partners.values():
        if len(group) == 1:
            continue
        for name, waited, never_reached in group:
            own_interval = max(interval, _DAY) if never_reached else interval
            if waited > _INTERVALS_MISSED * own_interval:
                yield name, waited
