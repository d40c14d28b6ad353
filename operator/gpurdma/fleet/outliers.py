"""Nodes that differ from their like, and how."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpurdma.kube.client import Json

_FEWEST_TO_COMPARE = 3


@dataclass(frozen=True)
class Build:
    """What a node is made of. Each trait is a phrase, and absent where it is not known."""

    gpu: str | None
    gpu_count: int
    traits: dict[str, str]


@dataclass(frozen=True)
class Oddity:
    like: str
    of: int
    differences: list[str]
    usual: list[str]
    nodes: list[str]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _joined(values: Iterable[object]) -> str:
    return "/".join(sorted({str(value) for value in values if value is not None}))


def build_of(status: Json) -> Build:
    host, gpus, nics = status.get("host", {}), status.get("gpus", []), status.get("nics", [])
    active = [nic for nic in nics if nic.get("active") or nic.get("hidden")]
    redirects = [pair["acsRedirect"] for pair in status.get("pairs", []) if "acsRedirect" in pair]
    modules = host.get("modules")
    values = {
        "{} module": _joined(gpu.get("kernelModule") for gpu in gpus),
        "driver {}": _joined(gpu.get("driver") for gpu in gpus),
        "kernel {}": host.get("kernel"),
        "NICs at {} Gb/s": _joined(nic.get("gbps") for nic in active),
        "IOMMU {}": _joined(nic.get("iommu") for nic in active),
        "BAR1 of {} MiB": _joined(gpu.get("bar1MiB") for gpu in gpus),
        "ACS redirect {}": redirects and ("on" if any(redirects) else "off"),
        "peermem {}": modules is not None and ("loaded" if "peer" in " ".join(modules) else "not loaded"),
        "rails at {}": status.get("distance"),
    }
    traits = {"gpus": counted(len(gpus), "GPU"), "nics": counted(len(active), "active NIC")}
    traits |= {phrase: phrase.format(value) for phrase, value in values.items() if value}
    return Build(next((gpu["name"] for gpu in gpus if "name" in gpu), None), len(gpus), traits)


def oddities(nodes: Iterable[tuple[str, str | None, Build]]) -> list[Oddity]:
    """From each node's name, instance type and build. The rarest come first."""
    found = [
        oddity
        for like, members in _likes([node for node in nodes if node[2].gpu_count]).items()
        if len(members) >= _FEWEST_TO_COMPARE
        for oddity in _odd_among(like, members)
    ]
    return sorted(found, key=lambda odd: (len(odd.nodes) / odd.of, odd.nodes))


def _likes(nodes: list[tuple[str, str | None, Build]]) -> dict[str, dict[str, Build]]:
    """Like is by instance type and GPU model, so that a node which lost a GPU stays among its own."""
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
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for build in members.values():
        for trait, phrase in build.traits.items():
            tallies[trait][phrase] += 1
    usual = {
        trait: phrase
        for trait, tally in tallies.items()
        for phrase, count in tally.items()
        if count * 2 > len(members)
    }
    groups: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for name, build in members.items():
        differing = tuple(
            _contrast(phrase, usual[trait])
            for trait, phrase in build.traits.items()
            if usual.get(trait, phrase) != phrase
        )
        if differing:
            groups[differing].append(name)
    return [
        Oddity(like, len(members), [own for own, _ in pairs], [other for _, other in pairs], names)
        for pairs, names in groups.items()
    ]


def _contrast(own: str, usual: str) -> tuple[str, str]:
    """A kernel's series is enough where that already differs."""
    series = [re.match(r"kernel \d+\.\d+", phrase) for phrase in (own, usual)]
    if series[0] and series[1] and series[0][0] != series[1][0]:
        return series[0][0], series[1][0]
    return own, usual
