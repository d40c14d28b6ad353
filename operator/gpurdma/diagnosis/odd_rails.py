"""Finds a rail that is set up unlike the node's other rails of its model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from statistics import median_low
from typing import TypeVar

from gpurdma.diagnosis import siblings
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import kind
from gpurdma.model.observations import Nic

T = TypeVar("T", int, str)


def odd_mtus(machine: Machine) -> Iterator[tuple[Nic, int]]:
    """Find each rail whose MTU is not the usual one, and give it with that."""
    return _odd(machine, kind, lambda nic: nic.mtu)


def odd_link_layers(machine: Machine) -> Iterator[tuple[Nic, str]]:
    """Find each rail whose link layer is not the usual one, and give it with that."""
    return _odd(machine, lambda nic: nic.device_id, lambda nic: nic.link_layer)


def _odd(
    machine: Machine, group: Callable[[Nic], Hashable], setting: Callable[[Nic], T | None]
) -> Iterator[tuple[Nic, T]]:
    """Compare one setting within each group of rails."""
    own = siblings.own_rails(machine)
    groups: dict[Hashable, dict[str, dict[str, T]]] = defaultdict(lambda: defaultdict(dict))
    for gpu, rails in own.items():
        for nic in rails:
            value = setting(nic)
            if value is not None and not nic.software:
                groups[group(nic)][gpu][nic.name] = value
    for by_gpu in groups.values():
        for name, usual in _odd_among(by_gpu, len(own)).items():
            yield machine.nics[name], usual


def _odd_among(by_gpu: Mapping[str, Mapping[str, T]], gpus: int) -> dict[str, T]:
    """Give the usual value for each rail that lacks it. `by_gpu` has each GPU's rails with their values.

    A value is usual where most rails have it, and most GPUs have such a rail. A port beside a GPU's full set of usual
    rails is there for something else, such as storage.
    """
    values = {name: value for rails in by_gpu.values() for name, value in rails.items()}
    [(usual, holders)] = Counter(values.values()).most_common(1)
    usual_rails = {gpu: list(rails.values()).count(usual) for gpu, rails in by_gpu.items()}
    if holders <= len(values) / 2 or sum(map(bool, usual_rails.values())) <= gpus / 2:
        return {}
    full_set = median_low(map(len, by_gpu.values()))
    short = [rails for gpu, rails in by_gpu.items() if usual_rails[gpu] < full_set]
    return {name: usual for rails in short for name, value in rails.items() if value != usual}
