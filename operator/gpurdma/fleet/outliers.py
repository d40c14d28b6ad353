"""Finds the nodes that differ from their peers, and says how."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpurdma.fleet.builds import Build, phrase

_FEWEST_TO_COMPARE = 3
_KERNEL_SERIES = re.compile(r"kernel \d+\.\d+")

PeerGroups = dict[str, dict[str, Build]]
"""For each group's title, the build of each of its nodes."""
_UsualPlaces = dict[tuple[int, str], frozenset[int]]
"""For a number of GPUs and a subnet, the indices of the GPUs that have a rail in it."""


class Peer(NamedTuple):
    """What decides which nodes a node is compared with."""

    name: str
    instance_type: str | None
    build: Build


class _Contrast(NamedTuple):
    """One trait as a node has it, and as most of its peers do."""

    own: str
    usual: str


@dataclass(frozen=True)
class Outlier:
    """Nodes that differ in the same way from most of their peer group."""

    peer_group: str
    of: int
    """How many nodes the group has."""
    differences: list[str]
    usual: list[str]
    nodes: list[str]


def group_peers(nodes: Iterable[Peer]) -> PeerGroups:
    """Group GPU nodes by instance type and GPU model, so that a node which lost a GPU stays among its own."""
    gpu_nodes = [node for node in nodes if node.build.gpu_count]
    models: defaultdict[tuple[str | None, int], set[str]] = defaultdict(set)
    for node in gpu_nodes:
        if node.build.gpu:
            models[node.instance_type, node.build.gpu_count].add(node.build.gpu)
    groups: defaultdict[str, dict[str, Build]] = defaultdict(dict)
    for node in gpu_nodes:
        model = node.build.gpu or _only_model(models[node.instance_type, node.build.gpu_count])
        title = f"{model}, {node.instance_type}" if node.instance_type else model
        groups[title][node.name] = node.build
    return groups


def find_outliers(peer_groups: PeerGroups) -> list[Outlier]:
    """List the outliers of every group, the rarest first."""
    outliers = []
    for title, members in peer_groups.items():
        if len(members) >= _FEWEST_TO_COMPARE:
            outliers += _outliers_among(title, members)
    return sorted(outliers, key=lambda outlier: (len(outlier.nodes) / outlier.of, outlier.nodes))


def _only_model(candidates: set[str]) -> str:
    """Name a GPU after those of like nodes. Without its driver it has no name, and is most worth comparing."""
    return next(iter(candidates)) if len(candidates) == 1 else "unnamed GPU"


def _outliers_among(peer_group: str, members: dict[str, Build]) -> list[Outlier]:
    tally = Counter(item for build in members.values() for item in build.traits.items())
    usual_traits = {trait: value for (trait, value), count in tally.items() if count * 2 > len(members)}
    usual_places = _usual_places(members.values())
    nodes_with: defaultdict[tuple[_Contrast, ...], list[str]] = defaultdict(list)
    for name, build in members.items():
        contrasts = (*_unusual_traits(build, usual_traits), *_unusual_subnets(build, usual_places))
        if contrasts:
            nodes_with[contrasts].append(name)
    return [
        Outlier(
            peer_group=peer_group,
            of=len(members),
            differences=[contrast.own for contrast in contrasts],
            usual=[contrast.usual for contrast in contrasts],
            nodes=names,
        )
        for contrasts, names in nodes_with.items()
    ]


def _unusual_traits(build: Build, usual_traits: dict[str, str]) -> Iterator[_Contrast]:
    for trait, value in build.traits.items():
        usual = usual_traits.get(trait, value)
        if value != usual:
            yield _briefest(_Contrast(phrase(trait, value), phrase(trait, usual)))


def _briefest(contrast: _Contrast) -> _Contrast:
    """Cut two kernels down to their series, where those already differ."""
    own = _KERNEL_SERIES.match(contrast.own)
    usual = _KERNEL_SERIES.match(contrast.usual)
    if own and usual and own[0] != usual[0]:
        return _Contrast(own[0], usual[0])
    return contrast


def _unusual_subnets(build: Build, usual_places: _UsualPlaces) -> Iterator[_Contrast]:
    for subnet, gpus in build.subnets.items():
        usual = usual_places.get((build.gpu_count, subnet), gpus)
        if not gpus <= usual:
            yield _Contrast(_placed(subnet, gpus), _placed(subnet, usual))


def _usual_places(builds: Iterable[Build]) -> _UsualPlaces:
    """Find the GPUs whose rails are in a subnet on most of the nodes that share it and have as many GPUs.

    A subnet is compared only among its own users. So a routed fabric, in which each node or rack has its own
    subnets, gives no outliers.
    """
    tallies: defaultdict[tuple[int, str], Counter[frozenset[int]]] = defaultdict(Counter)
    for build in builds:
        for subnet, gpus in build.subnets.items():
            tallies[build.gpu_count, subnet][gpus] += 1
    places = {}
    for key, tally in tallies.items():
        gpus, count = tally.most_common(1)[0]
        users = tally.total()
        if users >= _FEWEST_TO_COMPARE and count * 2 > users:
            places[key] = gpus
    return places


def _placed(subnet: str, gpus: frozenset[int]) -> str:
    names = "/".join(f"GPU{index}" for index in sorted(gpus))
    return f"{subnet} on {names}"
