"""Joins a scan with the baseline and with what the agent remembers of this boot.

A GPU or a rail of the baseline that is gone stays listed, so that losing a device never improves the verdict.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from gpurdma.agent import baseline as baselines
from gpurdma.agent import coverage
from gpurdma.agent.memory import (
    AgentMemory,
    BootMemory,
    GpuRecord,
    NicRecord,
    Ownership,
    PairRecord,
    nameplate,
    with_host_results_of,
    with_results_of,
    without_outdated_rate,
)
from gpurdma.agent.ports import REBINDING, Port, as_it_counts, find_ports
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.snapshot import Snapshot
from gpurdma.diagnosis.rails import KeptRails, plan
from gpurdma.model.baseline import Baseline, BaselineGpu
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status


@dataclass(frozen=True)
class Inventory:
    """The node after one look."""

    planned: Status
    """Its devices and their rails with no results, which is what a probe starts from."""
    memory: BootMemory
    """The same, with the results that still hold."""
    baseline: Baseline | None
    was_foreign: bool
    """Whether the earlier baseline has turned out to be another machine's, so that this one is new."""
    software_holds: bool
    """Whether the boot and the drivers are those of the earlier results."""
    unchanged_gpus: set[str]
    """The GPUs that keep their results."""


def is_starting(snapshot: Snapshot, now: float, settings: AgentSettings) -> bool:
    """Say whether the node booted so recently that its NICs may still be coming up."""
    return snapshot.booted_at is not None and now - snapshot.booted_at < settings.boot_wait


def unchanged_gpus(before: Status, after: Status) -> set[str]:
    """Find the GPUs that are on the bus in both, under the same kernel driver."""
    earlier = {(gpu.pci, gpu.bound_to) for gpu in before.known_gpus if not gpu.lost}
    return {gpu.pci for gpu in after.known_gpus if not gpu.lost and (gpu.pci, gpu.bound_to) in earlier}


def take_stock(
    snapshot: Snapshot, memory: AgentMemory, now: float, wall: datetime, settings: AgentSettings
) -> Inventory:
    """Give each device its place, its rails and the results that still hold for it, and learn from that."""
    scan = snapshot.status
    moment = datetime.fromtimestamp(int(now), UTC)
    boot = memory.boot if memory.boot.host.boot_id == scan.host.boot_id else BootMemory()
    known = boot.observed()
    software_holds = snapshot.has_software_of(known)

    present = _present_gpus(scan, boot)
    ownership = _ownership(memory.baseline, present, snapshot, boot)
    baseline = Baseline(since=wall, first_boot_id=scan.host.boot_id)
    if memory.baseline and ownership in ("ours", "likely"):
        baseline = memory.baseline
    entries = baselines.match_gpus(baseline, present)

    # A new driver makes each interface anew, so the states of ports before it say nothing.
    is_steady = software_holds and not boot.host.starting
    found = find_ports(snapshot, boot, baseline.rails)
    ports = [as_it_counts(port, snapshot, moment, settings, is_steady=is_steady) for port in found]
    unbound_since = _unbound_since(scan, boot, moment)
    rebinding = {pci for pci, since in unbound_since.items() if moment < since + REBINDING}
    seen = scan.but(
        host=scan.host.but(
            starting=is_starting(snapshot, now, settings) or None,
            gpu_access=settings.gpu_access,
            node=settings.node,
        ),
        gpus=_gpus(scan, boot, entries, rebinding),
        nics=[port.nic for port in ports],
        pairs=list(_pairs(scan, entries, ports)),
        accept_registration=settings.accept_registration or None,
        expect=settings.expect,
        ignored_findings=settings.ignored_findings,
    )
    seen = _without_needless_guess(seen.but(fingerprint=snapshot.fingerprint(seen)), scan)
    narrow = partial(plan, seen, settings.gpus, settings.nics, keep=_kept_rails(entries, ports))
    planned = narrow()
    unchanged = unchanged_gpus(known, planned) if software_holds else set()
    rails = {gpu.pci: gpu.rail_names for gpu in planned.known_gpus}
    if outgoing := _outgoing_rails({pci: rails[pci] for pci in unchanged}, boot, ports):
        planned = narrow(also=outgoing)
    remembered = _with_earlier_results(planned, boot, ports, unchanged, software_holds=software_holds)
    remembered = remembered.but(
        ownership="ours" if ownership == "foreign" else ownership,
        gpus=[gpu.but(unbound_since=unbound_since.get(gpu.seen.pci)) for gpu in remembered.gpus],
    )

    learnt = memory.baseline
    if remembered.ownership == "ours":
        earlier_rails = {port.nic.name: port.rail for port in ports if port.rail}
        learnt = baselines.learn(baseline, remembered, rails, entries, earlier_rails)
    return Inventory(planned, remembered, learnt, ownership == "foreign", software_holds, unchanged)


def _present_gpus(scan: Status, boot: BootMemory) -> list[Gpu]:
    """List the GPUs on the bus, those on vfio too, each with what a probe has found of it during this boot."""
    probed = {record.seen.pci: record.seen for record in boot.gpus if not record.seen.lost}
    gpus = [probed.get(gpu.pci, gpu) for gpu in scan.known_gpus if gpu.maker.runtime]
    return gpus + [Gpu(pci=pci) for pci in scan.host.vfio_gpus or ()]


def _ownership(baseline: Baseline | None, gpus: list[Gpu], snapshot: Snapshot, boot: BootMemory) -> Ownership:
    """Say whose the baseline is. A GPU that is left out is never identified, and has no say."""
    if baseline is None:
        return "ours"
    left_out = {*(boot.host.excluded_gpus or ()), *(snapshot.status.host.vfio_gpus or ())}
    left_out -= {gpu.pci for gpu in baseline.gpus}
    witnesses = [gpu for gpu in gpus if gpu.pci not in left_out]
    return baselines.ownership(
        baseline, witnesses, snapshot.on_the_bus, is_known_as_ours=boot.ownership == "ours"
    )


def _unbound_since(scan: Status, boot: BootMemory, now: datetime) -> dict[str, datetime]:
    """Find the GPUs that have no driver, each with the time of the first look that saw it so."""
    earlier = {record.seen.pci: record.unbound_since for record in boot.gpus}
    return {gpu.pci: earlier.get(gpu.pci) or now for gpu in scan.known_gpus if gpu.bound_to == "none"}


def _gpus(
    scan: Status, boot: BootMemory, entries: Mapping[str, BaselineGpu], rebinding: set[str]
) -> list[Gpu]:
    """List the GPUs that are on the bus, and as lost those of the baseline that are not."""
    gpus = {gpu.pci: gpu.but(rebinding=gpu.pci in rebinding or None) for gpu in scan.known_gpus}
    if any(gpu.maker.runtime for gpu in gpus.values()) or entries:
        # Another vendor's GPU is there for a display, also once the real ones are lost.
        gpus = {pci: gpu for pci, gpu in gpus.items() if gpu.maker.runtime}
    given_away = scan.host.vfio_gpus or ()
    # Those that --gpu leaves out still count towards its indexes.
    for pci in boot.host.excluded_gpus or ():
        if pci not in gpus and pci not in given_away:
            gpus[pci] = Gpu(pci=pci, lost=True)
    for pci, entry in entries.items():
        if pci in given_away:
            continue
        gpu = gpus.get(pci) or Gpu(pci=pci, vendor=entry.vendor, lost=True)
        gpus[pci] = gpu.but(**nameplate(entry)) if gpu.lost else gpu
    return [gpus[pci] for pci in sorted(gpus)]


def _without_needless_guess(seen: Status, scan: Status) -> Status:
    """Drop the guess that empty slots lack GPUs, where the baseline names as many that are gone."""
    gone = len(seen.known_gpus) - len(scan.known_gpus)
    if gone < len(seen.host.empty_gpu_slots or ()):
        return seen
    return seen.but(host=seen.host.but(empty_gpu_slots=None))


def _by_baseline_name(ports: Sequence[Port]) -> dict[str, Port]:
    return {port.rail.nic: port for port in ports if port.rail}


def _pairs(scan: Status, entries: Mapping[str, BaselineGpu], ports: Sequence[Port]) -> Iterator[Pair]:
    """Give the scan's pairs under their ports' names, and the baseline's pairs of whatever is gone."""
    names: dict[str | None, list[str]] = {}
    for port in ports:
        names.setdefault(port.scanned_as, []).append(port.nic.name)
    for pair in scan.known_pairs:
        yield from (pair.but(nic=name) for name in names[pair.nic])
    on_the_bus = {gpu.pci for gpu in scan.known_gpus}
    rails = _by_baseline_name(ports)
    for pci, entry in entries.items():
        for name, distance in entry.distances.items():
            found = rails.get(name)
            if found and (found.scanned_as is None or pci not in on_the_bus):
                yield Pair(gpu=pci, nic=found.nic.name, distance=distance)


def _kept_rails(entries: Mapping[str, BaselineGpu], ports: Sequence[Port]) -> dict[str, KeptRails]:
    """Give each GPU's rails in the baseline, under the names that they have at this look."""
    rails = _by_baseline_name(ports)
    kept: dict[str, KeptRails] = {}
    for pci, entry in entries.items():
        found = [rails[name] for name in entry.distances if name in rails]
        kept[pci] = {port.nic.name: port.rail.gbps for port in found if port.rail}
    return kept


def _outgoing_rails(
    rails: Mapping[str, Sequence[str]], boot: BootMemory, ports: Sequence[Port]
) -> dict[str, list[str]]:
    """Name the working rails that have been replaced by untested ones. A busy GPU keeps its verdict through them."""
    usable = {port.record.id: port.nic for port in ports if port.record and port.nic.testable}
    outgoing = {}
    for gpu in boot.gpus:
        tested = [pair for pair in gpu.pairs if pair.nic in usable and coverage.was_tried(pair.seen)]
        names = [usable[pair.nic].name for pair in tested if pair.seen.nic in gpu.seen.rail_names]
        if names and gpu.seen.pci in rails and set(names).isdisjoint(rails[gpu.seen.pci]):
            outgoing[gpu.seen.pci] = names
    return outgoing


def _with_earlier_results(
    planned: Status, boot: BootMemory, ports: Sequence[Port], unchanged: set[str], *, software_holds: bool
) -> BootMemory:
    """Make this look's memory: the planned devices, each with the results that still hold for it."""
    by_name = {port.nic.name: port for port in ports}
    earlier_gpus = {record.seen.pci: record for record in boot.gpus}
    earlier_pairs = {(gpu.seen.pci, pair.nic): pair.seen for gpu in boot.gpus for pair in gpu.pairs}

    def nic_record(nic: Nic) -> NicRecord:
        port = by_name[nic.name]
        record = NicRecord(id=port.id, seen=nic, past=port.past)
        if port.record is None or not port.is_same_part or not software_holds:
            return record
        # A port that comes back may have other addresses, and so other GIDs.
        has_just_come_back = record.is_unproven and not port.record.is_unproven
        return record if has_just_come_back else record.but(seen=with_results_of(nic, port.record.seen))

    def pair_record(pair: Pair) -> PairRecord:
        port = by_name[pair.nic]
        earlier = earlier_pairs.get((pair.gpu, port.record.id)) if port.record and port.is_same_part else None
        if earlier and pair.gpu in unchanged:
            pair = without_outdated_rate(with_results_of(pair, earlier).but(wrong_bytes=None), port.nic)
        return PairRecord(nic=port.id, seen=pair)

    def gpu_record(gpu: Gpu) -> GpuRecord:
        return GpuRecord(
            seen=with_results_of(gpu, earlier_gpus[gpu.pci].seen) if gpu.pci in unchanged else gpu,
            pairs=[pair_record(pair) for pair in planned.known_pairs if pair.gpu == gpu.pci],
        )

    return BootMemory(
        host=with_host_results_of(planned.host, boot.host) if software_holds else planned.host,
        fingerprint=planned.fingerprint,
        last_probe_time=boot.last_probe_time if software_holds else None,
        gpus=list(map(gpu_record, planned.known_gpus)),
        nics=list(map(nic_record, planned.known_nics)),
    )
