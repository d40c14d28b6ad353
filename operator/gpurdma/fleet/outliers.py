"""Nodes that differ from their like, and how."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpurdma.fleet.builds import Build, phrase

_FEWEST_TO_COMPARE = 3


@dataclass(frozen=True)
class Oddity:
    """Nodes that differ in the same way from most of the `of` nodes that are like them."""

    like: str
    of: int
    differences: list[str]
    usual: list[str]
    nodes: list[str]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def oddities(likes: dict[str, dict[str, Build]]) -> list[Oddity]:
    """The rarest come first."""
    found = [
        oddity
        for like, members in likes.items()
        if len(members) >= _FEWEST_TO_COMPARE
        for oddity in _odd_among(like, members)
    ]
    return sorted(found, key=lambda odd: (len(odd.nodes) / odd.of, odd.nodes))


def like_nodes(nodes: Iterable[tuple[str, str | None, Build]]) -> dict[str, dict[str, Build]]:
    """Group GPU nodes, given with their names and instance types.

    Like is by instance type and GPU model, so that a node which lost a GPU stays among its own.
    """
    nodes = [node for node in nodes if node[2].gpu_count]
    models: defaultdict[tuple[str | None, int], Counter[str]] = defaultdict(Counter)
    for _, instance, build in nodes:
        if build.gpu:
            models[instance, build.gpu_count][build.gpu] += 1
    likes: defaultdict[str, dict[str, Build]] = defaultdict(dict)
    for name, instance, build in nodes:
        # Without its driver a GPU has no name, and those are the very nodes worth comparing.
        candidates = models[instance, build.gpu_count]
        model = build.gpu or (next(iter(candidates)) if len(candidates) == 1 else "unnamed GPU")
        likes[f"{model}, {instance}" if instance else model][name] = build
    return likes


def _odd_among(like: str, members: dict[str, Build]) -> list[Oddity]:
    tally = Counter(item for build in members.values() for item in build.traits.items())
    usual = {trait: value for (trait, value), count in tally.items() if count * 2 > len(members)}
    places = _usual_places(members.values())
    groups: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for name, build in members.items():
        differing = tuple(
            _contrast(phrase(trait, value), phrase(trait, usual[trait]))
            for trait, value in build.traits.items()
            if usual.get(trait, value) != value
        )
        differing += tuple(
            (_placed(subnet, gpus), _placed(subnet, place))
            for subnet, gpus in build.subnets.items()
            if not gpus <= (place := places.get((build.gpu_count, subnet), gpus))
        )
        if differing:
            groups[differing].append(name)
    return [
        Oddity(like, len(members), [own for own, _ in pairs], [other for _, other in pairs], names)
        for pairs, names in groups.items()
    ]


def _usual_places(builds: Iterable[Build]) -> dict[tuple[int, str], frozenset[int]]:
    """The GPUs whose rails are in a subnet on most of the nodes that share it and have as many GPUs.

    A subnet is compared only among its own users. So a routed fabric, in which each node or rack has its own
    subnets, gives no odd ones.
    """
    tallies: defaultdict[tuple[int, str], Counter[frozenset[int]]] = defaultdict(Counter)
    for build in builds:
        for subnet, gpus in build.subnets.items():
            tallies[build.gpu_count, subnet][gpus] += 1
    return {
        key: gpus
        for key, tally in tallies.items()
        for gpus, count in tally.items()
        if count * 2 > tally.total() >= _FEWEST_TO_COMPARE
    }


def _placed(subnet: str, gpus: frozenset[int]) -> str:
    return f"{subnet} on {'/'.join(f'GPU{index}' for index in sorted(gpus))}"


def _contrast(own: str, usual: str) -> tuple[str, str]:
    """A kernel's series is enough where that already differs."""
    series = [re.match(r"kernel \d+\.\d+", each) for each in (own, usual)]
    if series[0] and series[1] and series[0][0] != series[1][0]:
        return series[0][0], series[1][0]
    return own, usual
