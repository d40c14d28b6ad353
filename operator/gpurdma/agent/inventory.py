"""Lays what earlier probes found over a new scan of the same boot."""

from collections.abc import Mapping

from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status

Cards = Mapping[str, str]


def _port(nic: Nic, cards: Cards) -> tuple[str, str]:
    """What stays when udev renames a device, or when another VF comes to stand for the port."""
    if nic.pci is None:
        return nic.name, ""
    return cards.get(nic.pci, nic.pci), "" if nic.name == nic.pci else nic.name.partition(":")[2]


def remember_hidden(seen: Status, known: Status, cards: Cards) -> Status:
    """A NIC that moved into a pod keeps the name, the state and the rate that it was last seen with."""
    visible = {nic.name for nic in seen.nics or () if not nic.hidden}
    standing_for: dict[str, list[Nic]] = {}
    for nic in seen.nics or ():
        card = _port(nic, cards)[0]
        earlier = [old for old in known.nics or () if nic.hidden and _port(old, cards)[0] == card]
        standing_for[nic.name] = [
            nic.but(name=old.name, active=old.active, gbps=old.gbps, link_layer=old.link_layer)
            for old in earlier
            if old.name not in visible
        ] or [nic]
    return seen.but(
        nics=[nic for nics in standing_for.values() for nic in nics],
        pairs=[pair.but(nic=nic.name) for pair in seen.pairs or () for nic in standing_for[pair.nic]],
    )


def follow_names(known: Status, seen: Status, cards: Cards) -> Status:
    """The earlier results, under the names that their ports have now."""
    current = {_port(nic, cards): nic.name for nic in seen.nics or ()}
    taken = set(current.values())
    names = {
        nic.name: current.get(_port(nic, cards)) or (nic.pci if nic.name in taken else None) or nic.name
        for nic in known.nics or ()
    }
    if all(old == new for old, new in names.items()):
        return known
    return known.but(
        gpus=[gpu.but(rails=[names.get(name, name) for name in gpu.rails or ()]) for gpu in known.gpus or ()],
        nics=[nic.but(name=names[nic.name]) for nic in known.nics or ()],
        pairs=[pair.but(nic=names.get(pair.nic, pair.nic)) for pair in known.pairs or ()],
    )


def lasting_rails(known: Status, seen: Status) -> dict[str, list[str]]:
    """Ports come up in any order after boot, so a NIC that was the best for a moment is not held to it."""
    up = {nic.name for nic in seen.nics or () if not nic.down} if known.host.starting else set()
    return {gpu.pci: [name for name in gpu.rails or () if name not in up] for gpu in known.gpus or ()}


def add_vanished_rails(seen: Status, known: Status) -> Status:
    """A rail that left the bus is a rail that is down, at the distance where it was."""
    gone = {name for gpu in known.gpus or () for name in gpu.rails or ()}
    gone -= {nic.name for nic in seen.nics or ()}
    nics = [nic.but(active=False, hidden=None, control=None) for nic in known.nics or () if nic.name in gone]
    pairs = [without_attempts(pair) for pair in known.pairs or () if pair.nic in gone]
    return seen.but(nics=[*(seen.nics or ()), *nics], pairs=[*(seen.pairs or ()), *pairs])


def carry_results(planned: Status, known: Status) -> Status:
    """For the same fingerprint only. The scan gives ports and topology, and `known` every attempt."""
    gpus = {gpu.pci: gpu for gpu in known.gpus or ()}
    nics = {nic.name: nic for nic in known.nics or ()}
    pairs = {(pair.gpu, pair.nic): pair for pair in known.pairs or ()}

    def carried(gpu: Gpu) -> Gpu:
        return gpus.get(gpu.pci, gpu).but(rails=gpu.rails, degraded_link=gpu.degraded_link)

    return planned.but(
        # An attempt is judged by the limit that it ran under.
        host=planned.host.but(rdma_core=known.host.rdma_core, memlock_bytes=known.host.memlock_bytes),
        gpus=[carried(gpu) for gpu in planned.gpus or ()],
        nics=[with_checks_of(nics.get(nic.name, nic), nic) for nic in planned.nics or ()],
        pairs=[
            _with_attempts_of(pairs.get((pair.gpu, pair.nic), pair), pair) for pair in planned.pairs or ()
        ],
        last_probe_time=known.last_probe_time,
        shortened=known.shortened,
    )


def with_checks_of(source: Nic, nic: Nic) -> Nic:
    return nic.but(control=source.control, dmabuf_import=source.dmabuf_import)


def _with_attempts_of(source: Pair, pair: Pair) -> Pair:
    return pair.but(dmabuf=source.dmabuf, peermem=source.peermem, vmm=source.vmm)


def without_attempts(pair: Pair) -> Pair:
    return pair.but(dmabuf=None, peermem=None, vmm=None)
