"""A GPU's rails: the NICs that decide for it.

NCCL ranks NICs by bandwidth and then by distance, and so does this. But NCCL takes whatever is up, and a verdict
must not get better because a cable died. So a dead NIC stays a rail wherever the node shows that it was one.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median_high

from gpurdma.diagnosis.selection import chosen, gpu_names, nic_names, spellings
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import DISTANCES, SHARES_SWITCH

Kind = tuple[str | None, str | None]

_PCIE_HEADROOM = 4
"""A card's PCIe link is at most about this many times as fast as one of its ports."""


def remoteness(pair: Pair | None) -> int:
    """Orders pairs from near to far. An unknown distance is the farthest."""
    return DISTANCES.index(pair.distance) if pair and pair.distance else len(DISTANCES)


def shares_switch(pair: Pair | None) -> bool:
    return pair is not None and pair.distance in SHARES_SWITCH


def kind(nic: Nic) -> Kind:
    """NICs of one kind are bought for one purpose, and should be alike."""
    return nic.device_id, nic.link_layer


def _may_be_of(nic: Nic, other: Kind) -> bool:
    """What sysfs would not tell of a NIC does not set it apart."""
    return all(own in (None, theirs) for own, theirs in zip(kind(nic), other, strict=True))


def candidates(nics: Iterable[Nic]) -> list[Nic]:
    """The NICs that may be rails: a software device only where there is no hardware."""
    allowed = [nic for nic in nics if not nic.excluded]
    return [nic for nic in allowed if not nic.software] or allowed


def _may_be_up(nic: Nic) -> bool:
    return nic.active is not False


def _nearest(nics: Sequence[Nic], own: Mapping[str, Pair]) -> list[Nic]:
    least = min((remoteness(own.get(nic.name)) for nic in nics), default=0)
    return [nic for nic in nics if remoteness(own.get(nic.name)) == least]


class RailChooser:
    """Chooses every GPU's rails among the candidates `nics`. `pairs` are by GPU, and then by NIC."""

    def __init__(
        self, nics: Sequence[Nic], pairs: Mapping[str, Mapping[str, Pair]], *, virtual: bool
    ) -> None:
        self._nics, self._pairs, self._virtual = nics, pairs, virtual
        self._near = {
            gpu: [nic for nic in nics if shares_switch(own.get(nic.name))] for gpu, own in pairs.items()
        }
        # A port that is down or out of sight tells no true rate. Others of its model and place do.
        self._rate_of_model: dict[str | None, float] = {}
        for nic in [nic for near in self._near.values() for nic in near] or nics:
            if nic.active and nic.gbps and nic.device_id:
                self._rate_of_model[nic.device_id] = max(nic.gbps, self._rate_of_model.get(nic.device_id, 0))
        self._live = {gpu: self._fastest_then_nearest(gpu) for gpu in pairs}

    def _rate(self, nic: Nic) -> float | None:
        return nic.gbps if _may_be_up(nic) and nic.gbps else self._rate_of_model.get(nic.device_id)

    def _fastest(self, nics: Sequence[Nic]) -> list[Nic]:
        """One of unknown rate may be the fastest."""
        top = max((self._rate(nic) or 0 for nic in nics), default=0)
        return [nic for nic in nics if self._rate(nic) in (None, top)]

    def _fastest_then_nearest(self, gpu: str) -> list[Nic]:
        fastest = self._fastest([nic for nic in self._near[gpu] if _may_be_up(nic)])
        rated = _nearest([nic for nic in fastest if self._rate(nic)], self._pairs[gpu])
        return rated + [nic for nic in fastest if not self._rate(nic)]

    def _on_switch(self, gpu: str) -> list[Nic]:
        live, own = self._live[gpu], self._pairs[gpu]
        dead = [nic for nic in self._near[gpu] if not _may_be_up(nic)]
        if not live:
            return dead
        best = max(self._rate(nic) or float("inf") for nic in live)
        faster_cards = [
            nic
            for nic in dead
            if nic.device_id not in {rail.device_id for rail in live}
            and (self._rate(nic) or (own[nic.name].pcie_gbps or 0) / _PCIE_HEADROOM) > best
        ]
        if faster_cards:
            return faster_cards
        return live + [nic for nic in dead if self._siblings_have_more_of(nic, gpu)]

    def _siblings_have_more_of(self, nic: Nic, gpu: str) -> bool:
        """A second port that no GPU uses is spare. One that half of them use is a rail."""
        counts = {at: sum(_may_be_of(nic, kind(rail)) for rail in live) for at, live in self._live.items()}
        return median_high(counts.values()) > counts[gpu]

    def _in_virtual_topology(self, gpu: str) -> list[Nic]:
        """A VM is given its NICs to use them, so a dead one of the rails' kind is a rail."""
        live = self._fastest([nic for nic in self._nics if _may_be_up(nic)])
        dead = [nic for nic in self._nics if not _may_be_up(nic)]
        kinds = {kind(nic) for nic in live}
        if outnumbering := {k for k, count in Counter(map(kind, dead)).items() if count > len(live)} - kinds:
            live, kinds = [], outnumbering
        fabric = live + [nic for nic in dead if any(_may_be_of(nic, other) for other in kinds)]
        return _nearest(fabric, self._pairs[gpu])

    def _afresh(self, gpu: str) -> list[Nic]:
        if self._near[gpu]:
            return self._on_switch(gpu)
        if self._virtual:
            return self._in_virtual_topology(gpu)
        own = self._pairs[gpu]
        not_dead = [nic for nic in self._nics if _may_be_up(nic)] or [n for n in self._nics if n.admin_down]
        return self._fastest(_nearest(not_dead, own))

    def rails(self, gpu: str, kept: Collection[str] = ()) -> list[str]:
        """`kept` were its rails earlier in this boot, and stay so whatever their state."""
        own, fresh = self._pairs[gpu], self._afresh(gpu)
        earlier = [nic for nic in self._nics if nic.name in kept and not self._stood_in(nic, gpu, fresh)]
        if earlier and not any(map(_may_be_up, earlier)):
            # Nothing takes a dead rail's place, so only a nearer NIC joins. One that left the bus has no distance.
            reach = min(remoteness(own.get(nic.name)) % len(DISTANCES) for nic in earlier)
            fresh = [nic for nic in fresh if not _may_be_up(nic) or remoteness(own.get(nic.name)) < reach]
        return sorted({nic.name for nic in earlier + fresh}, key=natural)

    def _stood_in(self, nic: Nic, gpu: str, fresh: Sequence[Nic]) -> bool:
        """A front-end port that was taken for a rail, before the real one on the GPU's switch was seen."""
        if not self._near[gpu] or nic.device_id in (None, *(rail.device_id for rail in fresh)):
            return False
        return bool(nic.active) or not shares_switch(self._pairs[gpu].get(nic.name))


def _worth_keeping(own: Mapping[str, Pair], nics: Sequence[Nic], names: Sequence[str]) -> list[Pair]:
    """The rails, and the NICs as near that would be rails if they were up, allowed or as fast as their like."""
    reach = max(min((remoteness(own.get(name)) for name in names), default=-1), len(SHARES_SWITCH) - 1)
    kinds = {kind(nic) for nic in nics if nic.name in names and nic.device_id}

    def explains(nic: Nic) -> bool:
        return remoteness(own[nic.name]) <= reach and (
            bool(nic.excluded) or not _may_be_up(nic) or kind(nic) in kinds
        )

    return [own[nic.name] for nic in nics if nic.name in own and (nic.name in names or explains(nic))]


def _chosen_addresses(patterns: Sequence[str], addresses: Sequence[str] | None) -> list[str] | None:
    return [address for address in addresses or () if chosen(patterns, spellings(address))] or None


def plan(
    status: Status,
    gpus: Sequence[str] = (),
    nics: Sequence[str] = (),
    all_pairs: bool = False,
    keep: Mapping[str, Collection[str]] | None = None,
) -> Status:
    """Narrow a scan to the chosen devices, give each GPU its rails, and drop the pairs that decide nothing.

    `keep` holds the NICs that were each GPU's rails earlier in this boot.
    """
    picked = [gpu for index, gpu in enumerate(status.known_gpus) if chosen(gpus, gpu_names(gpu, index))]
    left_out = sorted({gpu.pci for gpu in status.known_gpus} - {gpu.pci for gpu in picked})
    no_nics = status.host.other_rdma_devices or ()
    kept = {
        gpu.pci: [name for name in (keep or {}).get(gpu.pci, ()) if name.partition(":")[0] not in no_nics]
        for gpu in picked
    }
    vanished = {name for names in kept.values() for name in names} - {n.name for n in status.known_nics}
    known = [*(status.known_nics), *(Nic(name=name, active=False) for name in sorted(vanished))]
    known = [nic.but(excluded=None if chosen(nics, nic_names(nic)) else True) for nic in known]

    by_gpu = {pci: {name: Pair(gpu=pci, nic=name) for name in names} for pci, names in kept.items()}
    for pair in status.known_pairs:
        by_gpu.get(pair.gpu, {})[pair.nic] = pair
    chooser = RailChooser(candidates(known), by_gpu, virtual=bool(status.host.virtual_topology))
    with_rails: list[Gpu] = []
    pairs: list[Pair] = []
    for gpu in picked:
        own = by_gpu[gpu.pci]
        off_the_bus = gpu.lost and not any(pair.distance for pair in own.values())
        names = sorted(kept[gpu.pci], key=natural) if off_the_bus else chooser.rails(gpu.pci, kept[gpu.pci])
        with_rails.append(gpu.but(rails=names, empty_nic_slots=_chosen_addresses(nics, gpu.empty_nic_slots)))
        pairs += list(own.values()) if all_pairs else _worth_keeping(own, known, names)
    host = status.host.but(
        excluded_gpus=left_out or None,
        empty_gpu_slots=_chosen_addresses(gpus, status.host.empty_gpu_slots),
        unreadable_functions=_chosen_addresses(gpus, status.host.unreadable_functions),
    )
    return status.but(host=host, gpus=with_rails, nics=known, pairs=pairs)
