"""Which nodes and devices get a remedy under its cap. Pure: the keepers do the reading and the writing."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpurdma.controller.labels.views import FailingGpu
from gpurdma.controller.remediation.resources import DeviceSelector, SliceView, Taint


def share(whole: int, percent: int) -> int:
    """Gives a cap. It is rounded up, so that the smallest fleet has room for one."""
    return math.ceil(whole * percent / 100)


@dataclass(frozen=True)
class Allotment:
    """The nodes that may have a remedy, and those that are due for it and find no room."""

    admitted: frozenset[str] = frozenset()
    capped: frozenset[str] = frozenset()


def allot(holders: Collection[str], due: Mapping[str, float], limit: int) -> Allotment:
    """Gives the free places to the nodes that have been unhealthy longest. `due` says since when each has been.

    The holders keep their places, also where the limit has fallen below their number.
    """
    room = max(limit - len(holders), 0)
    longest_first = sorted(due, key=lambda name: (due[name], name))
    return Allotment(frozenset([*holders, *longest_first[:room]]), frozenset(longest_first[room:]))


class Limits(NamedTuple):
    """The most GPUs that get device taints, and the most nodes that those may be on."""

    gpus: int
    nodes: int


@dataclass(frozen=True)
class Plan:
    """The taints that should exist, and how many failing GPUs are in each state."""

    taints: frozenset[Taint] = frozenset()
    tainted: int = 0
    capped: int = 0
    """They would exceed the limit."""
    unlisted: int = 0
    """No ResourceSlice has them."""


def plan_taints(
    failing: Mapping[str, Collection[FailingGpu]],
    slices: Iterable[SliceView],
    standing: Iterable[Taint],
    limits: Limits,
) -> Plan:
    """Chooses the devices to taint for each node's failing GPUs.

    `standing` are the present taints of GPUs that no verdict has shown good. Those GPUs stay tainted, whatever the
    limits.
    """
    had: defaultdict[tuple[str, str], set[Taint]] = defaultdict(set)
    for taint in standing:
        had[taint.node, taint.gpu].add(taint)
    gpus = {(node, pci): FailingGpu(pci, "") for node, pci in had}
    gpus |= {(node, gpu.pci): gpu for node, of_node in failing.items() for gpu in of_node}
    published: dict[str, list[SliceView]] = {node: [] for node, _ in gpus}
    for one in slices:
        if one.node in published:
            published[one.node].append(one)
    wanted = {
        (node, pci): _taints_for(gpu, _devices(published[node]), had.get((node, pci), ()))
        for (node, pci), gpu in gpus.items()
    }
    listed = {gpu for gpu, taints in wanted.items() if taints}
    admitted = listed & had.keys()
    nodes = {node for node, _ in admitted}
    for node, pci in sorted(listed - admitted):
        if len(admitted) < limits.gpus and (node in nodes or len(nodes) < limits.nodes):
            admitted.add((node, pci))
            nodes.add(node)
    return Plan(
        taints=frozenset(taint for gpu in admitted for taint in wanted[gpu]),
        tainted=len(admitted),
        capped=len(listed) - len(admitted),
        unlisted=len(wanted) - len(listed),
    )


def _taints_for(gpu: FailingGpu, devices: Mapping[DeviceSelector, str], had: Iterable[Taint]) -> set[Taint]:
    """Finds a GPU's devices. One that is tainted stays so, unless its name has passed to another GPU.

    A driver's slices go while it restarts, and waiting pods would get the GPU the moment that they are back.
    """
    names = {gpu.pci.lower(), gpu.uuid.lower()} - {""}

    def is_another_gpu(identity: str) -> bool:
        is_address = ":" in identity
        can_tell = is_address or bool(identity and gpu.uuid)
        return can_tell and identity not in names

    found = {Taint(selector, gpu.pci) for selector, identity in devices.items() if identity in names}
    return found | {taint for taint in had if not is_another_gpu(devices.get(taint.selector, ""))}


def _devices(slices: list[SliceView]) -> dict[DeviceSelector, str]:
    """Gives a node's devices with their identities. As for the scheduler, only a pool's last generation counts."""
    latest = {one.driver: one.generation for one in sorted(slices, key=lambda one: one.generation)}
    return {
        DeviceSelector(one.driver, one.node, name): identity
        for one in slices
        if one.generation == latest[one.driver]
        for name, identity in one.devices
    }
