"""A GPU's rails: the NICs that decide for it.

NCCL ranks NICs by bandwidth and then by distance, and so does this. But NCCL takes whatever is up, and a verdict
must not get better because a cable died. So a dead NIC stays a rail if the baseline has it, or where the node
shows that it was meant to be one.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median_high

from gpurdma.diagnosis.selection import chosen, gpu_names, nic_names, spellings
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import DISTANCES, SHARES_SWITCH

Kind = tuple[str | None, str | None]
"""A NIC's model and link layer, each None where it is not known."""

KeptRails = Mapping[str, float | None]
"""A GPU's rails in the baseline, by their names, each with the rate that its port has had."""

_PCIE_HEADROOM = 4
"""A NIC's PCIe link is at most about this many times as fast as one of its ports."""


def remoteness(pair: Pair | None) -> int:
    """Order pairs from near to far. An unknown distance is the farthest."""
    return DISTANCES.index(pair.distance) if pair and pair.distance else len(DISTANCES)


def shares_switch(pair: Pair | None) -> bool:
    """Say whether a pair's traffic can stay within PCIe switches."""
    return pair is not None and pair.distance in SHARES_SWITCH


def kind(nic: Nic) -> Kind:
    """Give a NIC's kind. NICs of one kind are bought for one purpose, and should be alike."""
    return nic.device_id, nic.link_layer


def _count_by_kind(nics: Iterable[Nic]) -> Counter[Kind]:
    """Count NICs by their kind, and by each kind that leaves a part of theirs unknown.

    So what sysfs would not tell of a NIC does not set it apart when its kind is looked up.
    """
    counts: Counter[Kind] = Counter()
    for model, link_layer in map(kind, nics):
        counts.update({(model, link_layer), (model, None), (None, link_layer), (None, None)})
    return counts


def candidates(nics: Iterable[Nic]) -> list[Nic]:
    """List the NICs that may be rails: a software device only where there is no hardware."""
    allowed = [nic for nic in nics if not nic.excluded]
    hardware = [nic for nic in allowed if not nic.software]
    return hardware or allowed


def _may_be_up(nic: Nic) -> bool:
    return nic.active is not False


def _nearest(nics: Sequence[Nic], pairs: Mapping[str, Pair]) -> list[Nic]:
    """Keep the NICs that are nearest to the GPU whose pairs these are."""
    least = min((remoteness(pairs.get(nic.name)) for nic in nics), default=0)
    return [nic for nic in nics if remoteness(pairs.get(nic.name)) == least]


class RailChooser:
    """Chooses every GPU's rails among the candidates `nics`. `pairs` are by GPU, and then by NIC."""

    def __init__(
        self, nics: Sequence[Nic], pairs: Mapping[str, Mapping[str, Pair]], *, virtual: bool
    ) -> None:
        self._nics = nics
        self._pairs = pairs
        self._virtual = virtual
        self._near = {gpu: [nic for nic in nics if shares_switch(pairs[gpu].get(nic.name))] for gpu in pairs}
        self._rate_of_model = self._model_rates()
        self._live = {gpu: self._fastest_then_nearest(gpu) for gpu in pairs}
        self._live_kinds = {gpu: _count_by_kind(live) for gpu, live in self._live.items()}

    def rails(self, gpu: str, kept: KeptRails | None = None) -> list[str]:
        """Name a GPU's rails. Those in `kept` stay so whatever their state, until a faster or nearer NIC comes up."""
        kept = kept or {}
        fresh = self._afresh(gpu)
        earlier = [nic for nic in self._nics if nic.name in kept]
        if earlier:
            best = max(self._rank(nic, gpu, kept[nic.name]) for nic in earlier)
            newcomers = [nic for nic in fresh if nic.name not in kept]
            if not any(nic.active and nic.gbps and self._rank(nic, gpu) > best for nic in newcomers):
                rails = earlier + [
                    nic for nic in newcomers if _may_be_up(nic) and self._rank(nic, gpu) >= best
                ]
                dead = [nic for nic in newcomers if not _may_be_up(nic)]
                fresh = rails + [nic for nic in dead if self._is_lacking(kind(nic), rails)]
        return sorted({nic.name for nic in fresh}, key=natural)

    def _rank(self, nic: Nic, gpu: str, gbps: float | None = None) -> tuple[float, ...]:
        """Order a GPU's NICs from the worst to the best, as `_afresh` does. An unknown rate may be any."""
        pair = self._pairs[gpu].get(nic.name)
        rate = gbps or self._rate(nic) or math.inf
        nearness = -remoteness(pair)
        if shares_switch(pair):
            return 1, rate, nearness
        return (0, rate, nearness) if self._virtual else (0, nearness, rate)

    def _is_lacking(self, nic_kind: Kind, rails: Sequence[Nic]) -> bool:
        """Say whether a GPU with these rails should have one more of this kind.

        It should if half of the GPUs have more that are live. A second port that no GPU uses is spare, except in a VM.
        """
        has = _count_by_kind(rails)[nic_kind]
        usual = median_high(kinds[nic_kind] for kinds in self._live_kinds.values())
        return usual > has or (self._virtual and has > 0)

    def _model_rates(self) -> dict[str | None, float]:
        """Find each model's best rate, among the NICs on the GPUs' switches if there are any."""
        on_switches = [nic for near in self._near.values() for nic in near]
        rates: dict[str | None, float] = {}
        for nic in on_switches or self._nics:
            if nic.active and nic.gbps and nic.device_id:
                rates[nic.device_id] = max(nic.gbps, rates.get(nic.device_id, 0))
        return rates

    def _rate(self, nic: Nic) -> float | None:
        """Give a port's rate. One that is down or out of sight tells no true rate, and gets its model's."""
        if _may_be_up(nic) and nic.gbps:
            return nic.gbps
        return self._rate_of_model.get(nic.device_id)

    def _fastest(self, nics: Sequence[Nic]) -> list[Nic]:
        """Keep the fastest NICs, and those of unknown rate, which may be as fast."""
        top = max((self._rate(nic) or 0 for nic in nics), default=0)
        return [nic for nic in nics if self._rate(nic) in (None, top)]

    def _fastest_then_nearest(self, gpu: str) -> list[Nic]:
        """Choose among the live NICs on a GPU's switch, as NCCL would."""
        fastest = self._fastest([nic for nic in self._near[gpu] if _may_be_up(nic)])
        rated = [nic for nic in fastest if self._rate(nic)]
        unrated = [nic for nic in fastest if not self._rate(nic)]
        return _nearest(rated, self._pairs[gpu]) + unrated

    def _afresh(self, gpu: str) -> list[Nic]:
        """Choose a GPU's rails by what can be seen at present."""
        if self._near[gpu]:
            return self._on_switch(gpu)
        if self._virtual:
            return self._in_virtual_topology(gpu)
        live = [nic for nic in self._nics if _may_be_up(nic)]
        switched_off = [nic for nic in self._nics if nic.admin_down]
        return self._fastest(_nearest(live or switched_off, self._pairs[gpu]))

    def _on_switch(self, gpu: str) -> list[Nic]:
        """Choose the rails of a GPU that shares a switch with NICs, and count in the dead ones that were meant to be."""
        live = self._live[gpu]
        dead = [nic for nic in self._near[gpu] if not _may_be_up(nic)]
        if not live:
            return dead
        best_rate = max(self._rate(nic) or math.inf for nic in live)
        live_models = {nic.device_id for nic in live}
        faster = [
            nic for nic in dead if nic.device_id not in live_models and self._least_rate(nic, gpu) > best_rate
        ]
        if faster:
            return faster
        lacking = {one for one in set(map(kind, dead)) if self._is_lacking(one, live)}
        return live + [nic for nic in dead if kind(nic) in lacking]

    def _least_rate(self, dead: Nic, gpu: str) -> float:
        """Estimate a dead port's rate from its model's, or else from its PCIe link."""
        pcie_gbps = self._pairs[gpu][dead.name].pcie_gbps or 0
        return self._rate(dead) or pcie_gbps / _PCIE_HEADROOM

    def _in_virtual_topology(self, gpu: str) -> list[Nic]:
        """Choose the rails in a VM. It is given its NICs to use them, so a dead one of the rails' kind is a rail."""
        live = self._fastest([nic for nic in self._nics if _may_be_up(nic)])
        dead = [nic for nic in self._nics if not _may_be_up(nic)]
        outnumbering = {one for one, count in Counter(map(kind, dead)).items() if count > len(live)}
        outnumbering -= set(map(kind, live))
        if outnumbering:
            # The whole fabric is down, and what is up is the front end.
            live = []
        rail_kinds = _count_by_kind(live or [nic for nic in dead if kind(nic) in outnumbering])
        fabric = live + [nic for nic in dead if kind(nic) in rail_kinds]
        return _nearest(fabric, self._pairs[gpu])


def _worth_keeping(pairs: Mapping[str, Pair], nics: Sequence[Nic], rails: set[str]) -> list[Pair]:
    """Keep a GPU's pairs with its rails, and with the NICs as near that would be rails if up, allowed or as fast."""
    nearest_rail = min((remoteness(pairs.get(name)) for name in rails), default=-1)
    reach = max(nearest_rail, len(SHARES_SWITCH) - 1)
    rail_kinds = {kind(nic) for nic in nics if nic.name in rails and nic.device_id}

    def explains(nic: Nic) -> bool:
        might_be_rail = bool(nic.excluded) or not _may_be_up(nic) or kind(nic) in rail_kinds
        return might_be_rail and remoteness(pairs[nic.name]) <= reach

    return [pairs[nic.name] for nic in nics if nic.name in pairs and (nic.name in rails or explains(nic))]


def _chosen_addresses(patterns: Sequence[str], addresses: Sequence[str] | None) -> list[str] | None:
    """Keep the PCI addresses that the patterns choose, in the stored form, where an empty list is absent."""
    return [address for address in addresses or [] if chosen(patterns, spellings(address))] or None


def plan(
    status: Status,
    gpus: Sequence[str] = (),
    nics: Sequence[str] = (),
    all_pairs: bool = False,
    keep: Mapping[str, KeptRails] | None = None,
    also: Mapping[str, Collection[str]] | None = None,
) -> Status:
    """Narrow a scan to the chosen devices, give each GPU its rails, and drop the pairs that decide nothing.

    `keep` holds each GPU's rails in the baseline, and `also` NICs that count as its rails whatever is chosen.
    """
    picked = [gpu for index, gpu in enumerate(status.known_gpus) if chosen(gpus, gpu_names(gpu, index))]
    left_out = {gpu.pci for gpu in status.known_gpus} - {gpu.pci for gpu in picked}
    keep = keep or {}
    also = also or {}
    kept = {gpu.pci: keep.get(gpu.pci, {}) for gpu in picked}
    reported_nics = [
        nic.but(excluded=None if chosen(nics, nic_names(nic)) else True) for nic in status.known_nics
    ]
    pairs_of: dict[str, dict[str, Pair]] = {gpu.pci: {} for gpu in picked}
    for pair in status.known_pairs:
        if pair.gpu in pairs_of:
            pairs_of[pair.gpu][pair.nic] = pair
    chooser = RailChooser(candidates(reported_nics), pairs_of, virtual=bool(status.host.virtual_topology))

    allowed = {nic.name for nic in reported_nics if not nic.excluded}
    with_rails: list[Gpu] = []
    pairs: list[Pair] = []
    for gpu in picked:
        own = pairs_of[gpu.pci]
        off_the_bus = gpu.lost and not any(pair.distance for pair in own.values())
        chosen_rails = kept[gpu.pci] if off_the_bus else chooser.rails(gpu.pci, kept[gpu.pci])
        rails = sorted(allowed & {*chosen_rails, *also.get(gpu.pci, ())}, key=natural)
        with_rails.append(gpu.but(rails=rails, empty_nic_slots=_chosen_addresses(nics, gpu.empty_nic_slots)))
        pairs += own.values() if all_pairs else _worth_keeping(own, reported_nics, set(rails))
    host = status.host.but(
        excluded_gpus=sorted(left_out) or None,
        empty_gpu_slots=_chosen_addresses(gpus, status.host.empty_gpu_slots),
        unreadable_functions=_chosen_addresses(gpus, status.host.unreadable_functions),
    )
    return status.but(host=host, gpus=with_rails, nics=reported_nics, pairs=pairs)
