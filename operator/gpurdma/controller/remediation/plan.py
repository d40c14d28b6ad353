"""Which devices should be tainted. Pure: `taints` does the reading and the writing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from gpurdma.controller.labels.views import FailingGpu
from gpurdma.controller.remediation.resources import DeviceSelector, SliceView, Taint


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
    undecided: Collection[str],
    slices: Iterable[SliceView],
    existing: Iterable[Taint],
    limit: int,
) -> Plan:
    """Chooses the devices to taint for each node's failing GPUs.

    `undecided` nodes keep what they have. `limit` counts GPUs, and those that are tainted already go first.
    """
    had: defaultdict[tuple[str, str], set[Taint]] = defaultdict(set)
    for taint in existing:
        had[taint.node, taint.gpu].add(taint)
    wanted = {(node, pci): taints for (node, pci), taints in had.items() if node in undecided}
    room = max(limit, len(wanted))
    published: defaultdict[str, list[SliceView]] = defaultdict(list)
    for one in slices:
        if one.node in failing:
            published[one.node].append(one)
    for node, gpus in failing.items():
        devices = _devices(published[node])
        for gpu in gpus:
            names = {gpu.pci.lower(), gpu.uuid.lower()} - {""}
            found = {Taint(selector, gpu.pci) for selector, identity in devices.items() if identity in names}
            # A driver's slices go while it restarts. Waiting pods would get the GPU the moment that they are back.
            kept = {taint for taint in had.get((node, gpu.pci), ()) if taint.selector not in devices}
            wanted[node, gpu.pci] = found | kept
    listed = [gpu for gpu, taints in wanted.items() if taints]

    def rank(gpu: tuple[str, str]) -> tuple[bool, bool, tuple[str, str]]:
        node, _ = gpu
        return node not in undecided, gpu not in had, gpu

    admitted = sorted(listed, key=rank)[:room]
    return Plan(
        taints=frozenset(taint for gpu in admitted for taint in wanted[gpu]),
        tainted=len(admitted),
        capped=len(listed) - len(admitted),
        unlisted=len(wanted) - len(listed),
    )


def _devices(slices: list[SliceView]) -> dict[DeviceSelector, str]:
    """Gives a node's devices with their identities. As for the scheduler, only a pool's last generation counts."""
    latest = {one.driver: one.generation for one in sorted(slices, key=lambda one: one.generation)}
    return {
        DeviceSelector(one.driver, one.node, name): identity
        for one in slices
        if one.generation == latest[one.driver]
        for name, identity in one.devices
    }
