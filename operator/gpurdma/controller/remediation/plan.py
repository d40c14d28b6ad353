"""Which nodes and devices get a remedy under its cap. Pure: the keepers do the reading and the writing."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpurdma.controller.labels.devices import DeviceKind, FailingDevice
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
    """The most devices of each kind that get taints, and the most nodes that all of those may be on."""

    devices: int
    nodes: int


@dataclass(frozen=True)
class Plan:
    """The taints that should exist, and how many failing devices of each kind are in each state."""

    taints: frozenset[Taint] = frozenset()
    tainted: Counter[DeviceKind] = field(default_factory=Counter)
    capped: Counter[DeviceKind] = field(default_factory=Counter)
    """They would exceed the limit."""
    unlisted: Counter[DeviceKind] = field(default_factory=Counter)
    """No ResourceSlice has them."""


class _Hardware(NamedTuple):
    """One GPU or NIC of the fleet. A driver may list it as several devices."""

    node: str
    kind: DeviceKind
    pci: str


def plan_taints(
    failing: Mapping[str, Collection[FailingDevice]],
    slices: Iterable[SliceView],
    standing: Iterable[Taint],
    limits: Limits,
) -> Plan:
    """Chooses the devices to taint for each node's failing GPUs and NICs.

    `standing` are the present taints of those that no verdict has shown good. They stay tainted, whatever the limits.
    """
    had: defaultdict[_Hardware, set[Taint]] = defaultdict(set)
    for taint in standing:
        had[_Hardware(taint.node, taint.kind, taint.pci)].add(taint)
    broken = {one: FailingDevice(one.pci, kind=one.kind) for one in had}
    broken |= {
        _Hardware(node, one.kind, one.pci): one for node, of_node in failing.items() for one in of_node
    }
    published: dict[str, list[SliceView]] = {one.node: [] for one in broken}
    for view in slices:
        if view.node in published:
            published[view.node].append(view)
    wanted = {
        one: _taints_for(device, _devices(published[one.node]), had.get(one, ()))
        for one, device in broken.items()
    }
    listed = {one for one, taints in wanted.items() if taints}
    admitted = _admit(listed & had.keys(), listed - had.keys(), limits)
    return Plan(
        taints=frozenset(taint for one in admitted for taint in wanted[one]),
        tainted=_count(admitted),
        capped=_count(listed - admitted),
        unlisted=_count(wanted.keys() - listed),
    )


def _count(hardware: Iterable[_Hardware]) -> Counter[DeviceKind]:
    return Counter(one.kind for one in hardware)


def _admit(holders: set[_Hardware], due: set[_Hardware], limits: Limits) -> set[_Hardware]:
    """Adds to the holders those that fit. Each kind is counted apart, so that a dead rail's NIC takes no GPU's place."""
    admitted = set(holders)
    counts = _count(holders)
    nodes = {one.node for one in holders}
    for one in sorted(due):
        if counts[one.kind] < limits.devices and (one.node in nodes or len(nodes) < limits.nodes):
            admitted.add(one)
            counts[one.kind] += 1
            nodes.add(one.node)
    return admitted


def _taints_for(
    failing: FailingDevice, devices: Mapping[DeviceSelector, str], had: Iterable[Taint]
) -> set[Taint]:
    """Finds the devices of a GPU or NIC. One that is tainted stays so, unless its name has passed to other hardware.

    A driver's slices go while it restarts, and waiting pods would get the device the moment that they are back.
    """
    names = {failing.pci.lower(), failing.uuid.lower()} - {""}

    def is_another(identity: str) -> bool:
        is_address = ":" in identity
        can_tell = is_address or bool(identity and failing.uuid)
        return can_tell and identity not in names

    found = {
        Taint(selector, failing.pci, failing.kind)
        for selector, identity in devices.items()
        if identity in names
    }
    return found | {taint for taint in had if not is_another(devices.get(taint.selector, ""))}


def _devices(slices: list[SliceView]) -> dict[DeviceSelector, str]:
    """Gives a node's devices with their identities. As for the scheduler, only a pool's last generation counts."""
    latest = {one.driver: one.generation for one in sorted(slices, key=lambda one: one.generation)}
    return {
        DeviceSelector(one.driver, one.node, name): identity
        for one in slices
        if one.generation == latest[one.driver]
        for name, identity in one.devices
    }
