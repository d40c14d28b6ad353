"""Keeps the baseline: whether it is this machine's, and what each look, probe and check adds to it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from gpurdma.agent import coverage
from gpurdma.agent.identity import DeviceId, gpu_id, match
from gpurdma.agent.memory import BootMemory, Ownership, nameplate
from gpurdma.diagnosis import bandwidth
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.baseline import RATES_FOR_THE_USUAL, Baseline, BaselineGpu, BaselineRail, RailsOfGpu
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status


def rail_id(rail: BaselineRail) -> DeviceId:
    return DeviceId(rail.guid, rail.pci or rail.nic, rail.port or "")


def ownership(
    baseline: Baseline, gpus: Sequence[Gpu], on_the_bus: Collection[str], *, is_known_as_ours: bool
) -> Ownership:
    """Say whether a baseline is that of the machine with these GPUs. It is, if one of them is in it.

    Only the driver tells a GPU's UUID, and a boot can change every address. So the answer may have to wait for a probe.
    """
    known_uuids = {gpu.uuid for gpu in baseline.gpus if gpu.uuid}
    seen_uuids = {gpu.uuid for gpu in gpus if gpu.uuid}
    if known_uuids & seen_uuids:
        return "ours"
    known_addresses = {gpu.pci for gpu in baseline.gpus}
    may_be_known = [gpu for gpu in gpus if not (gpu.uuid or gpu.lost) and gpu.pci in known_addresses]
    if seen_uuids and len(known_uuids) == len(baseline.gpus) and not may_be_known:
        return "foreign"
    if is_known_as_ours:
        return "ours"
    if not gpus:
        # A node that has lost every GPU still has its rails.
        return "ours" if any(rail.pci in on_the_bus for rail in baseline.rails) else "foreign"
    seen_addresses = {gpu.pci for gpu in gpus}
    if known_uuids and not seen_uuids and not any(map(coverage.was_opened, gpus)):
        return "likely" if seen_addresses <= known_addresses else "undecided"
    return "ours" if seen_addresses & known_addresses else "foreign"


def match_gpus(baseline: Baseline, gpus: Sequence[Gpu]) -> dict[str, BaselineGpu]:
    """Find each GPU of the baseline among these, and give it under its address. Those that are gone are listed too.

    One whose address has passed to another GPU goes by its UUID, until a new GPU anywhere takes over from it.
    """
    known = {DeviceId(gpu.uuid, gpu.pci): gpu for gpu in baseline.gpus}
    matches = match(list(map(gpu_id, gpus)), known)
    found = {device.address: known.pop(earlier) for device, earlier in matches.items()}
    addresses = {gpu.pci for gpu in gpus}
    newcomers = sorted(addresses - found.keys())
    for gpu in known.values():
        has_no_place = gpu.pci in addresses or gpu.pci == gpu.uuid
        if has_no_place and newcomers:
            found[newcomers.pop(0)] = gpu
        elif has_no_place:
            found[gpu.uuid or f"once-{gpu.pci}"] = gpu
        else:
            found[gpu.pci] = gpu
    return found


def learn(
    baseline: Baseline,
    boot: BootMemory,
    rails_of: Mapping[str, Sequence[str]],
    earlier_gpus: Mapping[str, BaselineGpu],
    earlier_rails: Mapping[str, BaselineRail],
) -> Baseline | None:
    """Bring the baseline up to a look, in which `rails_of` names each GPU's rails.

    The last two mappings hold its entries, under the addresses and names of that look. It keeps every GPU, and each
    rail that is up or has been. A node without a GPU has none.
    """
    ports = {record.seen.name: record for record in boot.nics}
    gpus = []
    for record in boot.gpus:
        if not record.seen.maker.runtime:
            continue
        distances = {pair.seen.nic: pair.seen.distance for pair in record.pairs}
        names = [
            name for name in rails_of[record.seen.pci] if name in earlier_rails or ports[name].seen.active
        ]
        rails = [
            RailsOfGpu(distance=distance, nics=[name for name in names if distances.get(name) == distance])
            for distance in dict.fromkeys(map(distances.get, names))
        ]
        gpus.append(_gpu_entry(record.seen, earlier_gpus.get(record.seen.pci)).but(rails=rails))
    remembered = {name for gpu in gpus for name in gpu.distances}
    entries = [
        _rail_entry(record.id, record.seen, earlier_rails.get(name))
        for name, record in ports.items()
        if name in remembered
    ]
    return baseline.but(gpus=gpus, rails=entries) if gpus else None


def _gpu_entry(gpu: Gpu, earlier: BaselineGpu | None) -> BaselineGpu:
    """Describe a GPU. It keeps its nameplate while its driver tells none."""
    is_new_part = earlier is None or gpu.uuid not in (None, earlier.uuid)
    entry = earlier if earlier and not is_new_part else BaselineGpu(pci=gpu.pci)
    return entry.but(pci=gpu.pci, vendor=gpu.vendor, **nameplate(gpu))


def _rail_entry(device: DeviceId, nic: Nic, earlier: BaselineRail | None) -> BaselineRail:
    """Describe a rail. A new card of the same model is held to the old one's rates, as it has its slot and its cable."""
    is_other_model = earlier and earlier.device_id and nic.device_id not in (None, earlier.device_id)
    entry = earlier if earlier and not is_other_model else BaselineRail(nic=nic.name)
    if nic.active and nic.gbps and nic.gbps > (entry.gbps or 0):
        entry = entry.but(gbps=nic.gbps).with_rates([])
    return entry.but(
        nic=nic.name,
        guid=device.unique or entry.guid,
        pci=device.address if nic.pci else None,
        port=device.port or None,
        device_id=nic.device_id or entry.device_id,
        driver=nic.driver or entry.driver,
        link_layer=nic.link_layer or entry.link_layer,
    )


def from_observations(boot: BootMemory, now: datetime) -> Baseline | None:
    """Make a baseline of what an agent without one has seen. A rail that is down counts if it has a result."""
    tested = {pair.seen.nic for gpu in boot.gpus for pair in gpu.pairs if coverage.was_tried(pair.seen)}
    earlier_rails = {name: BaselineRail(nic=name) for name in tested}
    listed = {record.seen.name for record in boot.nics}
    rails_of = {gpu.seen.pci: [name for name in gpu.seen.rail_names if name in listed] for gpu in boot.gpus}
    return learn(Baseline(since=now, first_boot_id=boot.host.boot_id), boot, rails_of, {}, earlier_rails)


def with_measured_rates(baseline: Baseline, before: Status, after: Status) -> Baseline:
    """Add a probe's new figures to the rails that have fewer than three. One that falls short is not learnt."""
    machine = Machine(after)
    earlier = {(pair.gpu, pair.nic): pair.bandwidth for pair in before.known_pairs}
    slow = {shortfall.pair.nic for shortfall in bandwidth.shortfalls(machine)}
    figures: dict[str, float] = {}
    for pair in bandwidth.timed_rails(machine):
        gbps = bandwidth.slowest_gbps(pair)
        is_sound = pair.nic not in slow and pair.bandwidth and not pair.bandwidth.degraded_links
        if gbps and is_sound and pair.bandwidth != earlier.get((pair.gpu, pair.nic)):
            figures[pair.nic] = min(gbps, figures.get(pair.nic, gbps))

    def with_figure(rail: BaselineRail) -> BaselineRail:
        rates = rail.first_gbps or []
        if rail.nic not in figures or len(rates) >= RATES_FOR_THE_USUAL:
            return rail
        return rail.with_rates([*rates, figures[rail.nic]])

    return baseline.but(rails=list(map(with_figure, baseline.rails)))


def with_link_results(baseline: Baseline, results: Iterable[tuple[str, bool]], now: datetime) -> Baseline:
    """Note that these NICs were joined with another node's, and which of them passed."""
    rails = baseline.rails_by_name
    for name, passed in results:
        if rail := rails.get(name):
            rails[name] = rail.but(last_tried=now, last_passed=now if passed else rail.last_passed)
    return baseline.but(rails=list(rails.values()))
