"""A GPU's rails: the active NICs nearest to it, and of those the fastest."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from gpurdma.diagnosis.selection import chosen, gpu_names, nic_names
from gpurdma.model.observations import Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import natural
from gpurdma.model.vocabulary import DISTANCES


def remoteness(pair: Pair | None) -> int:
    """Orders pairs from near to far. An unknown distance is the farthest."""
    return DISTANCES.index(pair.distance) if pair and pair.distance else len(DISTANCES)


def candidates(nics: Iterable[Nic]) -> list[Nic]:
    """The NICs that may be rails: a software device only where there is no hardware."""
    allowed = [nic for nic in nics if not nic.excluded]
    return [nic for nic in allowed if not nic.software] or allowed


def rails(nics: Sequence[Nic], pairs: Mapping[str, Pair], kept: Collection[str] = ()) -> list[str]:
    """Of the candidates `nics`, given one GPU's pairs by NIC. `kept` are rails whatever their state."""
    far = {nic.name: remoteness(pairs.get(nic.name)) for nic in nics}
    earlier = [nic for nic in nics if nic.name in kept]
    usable = [nic for nic in nics if not nic.down]
    if earlier and all(nic.down for nic in earlier):
        # Nothing takes a dead rail's place. A port that is down tells no true rate, so only a nearer NIC joins.
        reach = min(far[nic.name] if far[nic.name] < len(DISTANCES) else 0 for nic in earlier)
        usable = [nic for nic in usable if far[nic.name] < reach]
    nearest = min((far[nic.name] for nic in usable), default=0)
    usable = [nic for nic in usable if far[nic.name] == nearest]
    fastest = max((nic.gbps or 0 for nic in usable), default=0)
    # A NIC of unknown rate, such as a hidden one, may be the fastest.
    best = [nic for nic in usable if nic.gbps is None or nic.gbps == fastest]
    return sorted({nic.name for nic in earlier + best}, key=natural)


def _worth_keeping(own: Mapping[str, Pair], nics: Sequence[Nic], names: Sequence[str]) -> list[Pair]:
    """The rails, and the NICs that might be rails if they were up."""
    reach = min((remoteness(own.get(name)) for name in names), default=-1)
    return [
        own[nic.name]
        for nic in nics
        if nic.name in own and (nic.name in names or (nic.down and remoteness(own[nic.name]) <= reach))
    ]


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
    keep = keep or {}
    picked = [gpu for index, gpu in enumerate(status.gpus or ()) if chosen(gpus, gpu_names(gpu, index))]
    left_out = sorted({gpu.pci for gpu in status.gpus or ()} - {gpu.pci for gpu in picked})
    vanished = {name for gpu in picked for name in keep.get(gpu.pci, ())} - {
        n.name for n in status.nics or ()
    }
    known = [*(status.nics or ()), *(Nic(name=name, active=False) for name in sorted(vanished))]
    known = [nic.but(excluded=None if chosen(nics, nic_names(nic)) else True) for nic in known]
    eligible = candidates(known)

    by_gpu: dict[str, dict[str, Pair]] = {gpu.pci: {} for gpu in picked}
    for pair in status.pairs or ():
        by_gpu.get(pair.gpu, {})[pair.nic] = pair
    with_rails, pairs = [], []
    for gpu in picked:
        own, kept = by_gpu[gpu.pci], keep.get(gpu.pci, ())
        for name in kept:
            own.setdefault(name, Pair(gpu=gpu.pci, nic=name))
        names = rails(eligible, own, kept)
        with_rails.append(gpu.but(rails=names))
        pairs += list(own.values()) if all_pairs else _worth_keeping(own, eligible, names)
    return status.but(
        host=status.host.but(excluded_gpus=left_out or None), gpus=with_rails, nics=known, pairs=pairs
    )
