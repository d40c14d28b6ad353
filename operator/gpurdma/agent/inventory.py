"""Joins a scan with what the agent remembers of this boot.

A NIC that moves into a pod or is renamed is still the same NIC. A GPU or a rail that leaves the bus stays listed, so
that losing a device never improves the verdict. A port that drops twice counts as down until it has stayed up, so that
a bad cable moves a label once.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from gpurdma.agent.identity import DeviceId, gpu_id, is_same_part, match, nic_id
from gpurdma.agent.memory import (
    AgentMemory,
    BootMemory,
    GpuRecord,
    LinkDrop,
    NicRecord,
    PairRecord,
    nameplate,
    with_host_results_of,
    with_results_of,
    without_outdated_rate,
    without_results,
)
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.snapshot import Snapshot
from gpurdma.diagnosis.rails import plan
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status

_OF_THE_PORT = {"name", "guid", "firmware", "link_layer", "active", "admin_down", "port_error", "gbps"}
"""What a scan cannot tell of a NIC that is out of sight."""


@dataclass(frozen=True)
class Inventory:
    """The node after one look."""

    planned: Status
    """Its devices and their rails with no results, which is what a probe starts from."""
    memory: BootMemory
    """The same, with the results that still hold."""
    software_holds: bool
    """Whether the boot and the drivers are those of the earlier results."""
    unchanged_gpus: set[str]
    """The GPUs that keep their results."""


@dataclass(frozen=True)
class _Port:
    """A NIC's port as it counts at this look, with what is remembered of it."""

    id: DeviceId
    nic: Nic
    scanned_as: str | None
    """Its name in the scan's pairs. One that has left the bus has none."""
    record: NicRecord | None = None
    is_same_part: bool = True
    drop: LinkDrop | None = None


def is_starting(snapshot: Snapshot, now: float, settings: AgentSettings) -> bool:
    """Say whether the node booted so recently that its NICs may still be coming up."""
    return snapshot.booted_at is not None and now - snapshot.booted_at < settings.boot_wait


def unchanged_gpus(before: Status, after: Status) -> set[str]:
    """Find the GPUs that are on the bus in both, under the same kernel driver."""
    earlier = {(gpu.pci, gpu.bound_to) for gpu in before.known_gpus if not gpu.lost}
    return {gpu.pci for gpu in after.known_gpus if not gpu.lost and (gpu.pci, gpu.bound_to) in earlier}


def take_stock(snapshot: Snapshot, memory: AgentMemory, now: float, settings: AgentSettings) -> Inventory:
    """Give each device its place, its rails and the results that still hold for it."""
    scan = snapshot.status
    boot = memory.boot if memory.boot.host.boot_id == scan.host.boot_id else BootMemory()
    known = boot.observed()
    software_holds = snapshot.has_software_of(known)
    # A new driver makes each interface anew, so the states of ports before it say nothing.
    is_steady = software_holds and not boot.host.starting
    ports = [_as_it_counts(port, now, settings, is_steady=is_steady) for port in _ports(snapshot, boot)]
    gpus = _gpus(scan, boot, memory.nameplates)
    seen = scan.but(
        host=scan.host.but(
            starting=is_starting(snapshot, now, settings) or None, gpu_access=settings.gpu_access
        ),
        gpus=gpus,
        nics=[port.nic for port in ports],
        pairs=list(_pairs(scan, boot, ports)),
        accept_registration=settings.accept_registration or None,
        expect=settings.expect,
        ignored_findings=settings.ignored_findings,
    )
    seen = seen.but(fingerprint=snapshot.fingerprint(seen))
    planned = plan(seen, settings.gpus, settings.nics, keep=_earlier_rails(boot, ports))
    unchanged = unchanged_gpus(known, planned) if software_holds else set()
    remembered = _with_earlier_results(planned, boot, ports, unchanged, software_holds=software_holds)
    return Inventory(planned, remembered, software_holds, unchanged)


def _ports(snapshot: Snapshot, boot: BootMemory) -> list[_Port]:
    """List the ports that are in sight, those that a pod has taken, and the rails that have left the bus."""
    physical = snapshot.physical_functions
    records = {
        record.id._replace(address=physical.get(record.id.address, record.id.address)): record
        for record in boot.nics
    }
    scanned = {nic.name: nic_id(nic, physical) for nic in snapshot.status.known_nics}
    in_sight = [scanned[nic.name] for nic in snapshot.status.known_nics if not nic.hidden]
    matches = match(in_sight, records)
    unmatched = {known: record for known, record in records.items() if known not in matches.values()}

    ports = []
    for nic in snapshot.status.known_nics:
        device = scanned[nic.name]
        if known := matches.get(device):
            ports.append(_Port(device, nic, nic.name, records[known], is_same_part(device, known)))
            continue
        last_seen = [known for known in unmatched if nic.hidden and known.address == device.address]
        for known in last_seen:
            record = unmatched.pop(known)
            ports.append(
                _Port(known, nic.but(**record.seen.model_dump(include=_OF_THE_PORT)), nic.name, record)
            )
        if not last_seen:
            ports.append(_Port(device, nic, nic.name))

    rails = {rail for gpu in boot.gpus for rail in gpu.rails}
    for known, record in unmatched.items():
        # A device that the scan lists, and takes for no NIC, has not left the bus.
        is_there = record.seen.name.partition(":")[0] in (snapshot.status.host.other_rdma_devices or ())
        if record.id in rails and not is_there:
            dead = without_results(record.seen).but(
                active=False, hidden=None, admin_down=None, port_error=None
            )
            ports.append(_Port(known, dead, None, record))
    return _with_distinct_names(ports)


def _with_distinct_names(ports: Sequence[_Port]) -> list[_Port]:
    """Name a port by its address where its remembered name has since been given to another."""
    taken = {port.nic.name for port in ports if port.nic.name == port.scanned_as}
    named = []
    for port in ports:
        if port.nic.name != port.scanned_as and port.nic.name in taken:
            address = port.nic.pci or port.id.address
            port = replace(
                port, nic=port.nic.but(name=f"{address}:{port.id.port}" if port.id.port else address)
            )
        taken.add(port.nic.name)
        named.append(port)
    return named


def _as_it_counts(port: _Port, now: float, settings: AgentSettings, *, is_steady: bool) -> _Port:
    """Hold a port's past against it. Only one that is seen to be up, and stays so, is mended."""
    if port.record is None or not port.is_same_part:
        return port
    nic = port.nic
    earlier = port.record.seen
    drop = _next_drop(port.record, nic, datetime.fromtimestamp(int(now), UTC), settings)
    if drop and drop.repeated and drop.up_since:
        nic = nic.but(active=False, admin_down=None, flapping=True)
    elif is_steady and earlier.down and not nic.active:
        nic = nic.but(active=False, admin_down=None)
    elif is_steady and nic.admin_down:
        # A port that is switched off tells no true rate.
        nic = nic.but(gbps=earlier.gbps, port_error=earlier.port_error)
    return replace(port, nic=nic, drop=drop)


def _next_drop(record: NicRecord, nic: Nic, now: datetime, settings: AgentSettings) -> LinkDrop | None:
    """Follow a port down and up again, and forget its drop once that no longer matters."""
    drop = record.drop
    if nic.hidden or nic.admin_down or nic.active is None:
        return drop
    if drop is None:
        return LinkDrop(at=now) if record.seen.active and nic.down else None
    if drop.up_since is None:
        return drop if nic.down else drop.but(up_since=now)
    is_recent = (now - drop.at).total_seconds() < settings.flap_window
    if nic.down:
        return LinkDrop(at=now, repeated=is_recent or drop.repeated)
    if drop.repeated and (now - drop.up_since).total_seconds() < settings.flap_hold:
        return drop
    return drop.but(repeated=False) if is_recent else None


def _gpus(scan: Status, boot: BootMemory, nameplates: Sequence[Gpu]) -> list[Gpu]:
    """List the GPUs that are on the bus, and as lost those that have left it in this boot."""
    gpus = {gpu.pci: gpu for gpu in scan.known_gpus}
    # Those that --gpu leaves out still count towards its indexes.
    left_out = [Gpu(pci=pci) for pci in boot.host.excluded_gpus or ()]
    for earlier in [*(record.seen for record in boot.gpus), *left_out]:
        given_away = earlier.pci in (scan.host.vfio_gpus or ())
        if earlier.pci not in gpus and earlier.maker.runtime and not given_away:
            gpus[earlier.pci] = without_results(earlier).but(lost=True)
    identified = {gpu_id(gpu): gpu for gpu in nameplates}
    lost = [gpu_id(gpu) for gpu in gpus.values() if gpu.lost]
    for device, known in match(lost, identified).items():
        gpus[device.address] = gpus[device.address].but(**nameplate(identified[known]))
    return [gpus[pci] for pci in sorted(gpus)]


def _by_earlier_id(ports: Sequence[_Port]) -> dict[DeviceId, _Port]:
    return {port.record.id: port for port in ports if port.record}


def _pairs(scan: Status, boot: BootMemory, ports: Sequence[_Port]) -> Iterator[Pair]:
    """Give the scan's pairs under their ports' names, and the remembered pairs of whatever has left the bus."""
    names: dict[str | None, list[str]] = {}
    for port in ports:
        names.setdefault(port.scanned_as, []).append(port.nic.name)
    for pair in scan.known_pairs:
        yield from (pair.but(nic=name) for name in names[pair.nic])
    on_the_bus = {gpu.pci for gpu in scan.known_gpus}
    earlier_ports = _by_earlier_id(ports)
    for gpu in boot.gpus:
        for record in gpu.pairs:
            found = earlier_ports.get(record.nic)
            if found and (found.scanned_as is None or gpu.seen.pci not in on_the_bus):
                yield without_results(record.seen).but(nic=found.nic.name)


def _earlier_rails(boot: BootMemory, ports: Sequence[_Port]) -> Mapping[str, list[str]]:
    """Name the NICs that have been each GPU's rails in this boot, and so stay."""
    earlier_ports = _by_earlier_id(ports)

    def stays(port: _Port) -> bool:
        # Ports come up in any order after boot, so a NIC that was the best for a moment is not held to it.
        return port.nic.down or not boot.host.starting

    rails = {}
    for gpu in boot.gpus:
        found = [earlier_ports[rail] for rail in gpu.rails if rail in earlier_ports]
        rails[gpu.seen.pci] = [port.nic.name for port in found if stays(port)]
    return rails


def _with_earlier_results(
    planned: Status, boot: BootMemory, ports: Sequence[_Port], unchanged: set[str], *, software_holds: bool
) -> BootMemory:
    """Make this look's memory: the planned devices, each with the results that still hold for it."""
    by_name = {port.nic.name: port for port in ports}
    earlier_gpus = {record.seen.pci: record for record in boot.gpus}
    earlier_pairs = {(gpu.seen.pci, pair.nic): pair.seen for gpu in boot.gpus for pair in gpu.pairs}

    def nic_record(nic: Nic) -> NicRecord:
        port = by_name[nic.name]
        if port.record and port.is_same_part and software_holds:
            nic = with_results_of(nic, port.record.seen)
        return NicRecord(id=port.id, seen=nic, drop=port.drop)

    def pair_record(pair: Pair) -> PairRecord:
        port = by_name[pair.nic]
        earlier = earlier_pairs.get((pair.gpu, port.record.id)) if port.record and port.is_same_part else None
        if earlier and pair.gpu in unchanged:
            pair = without_outdated_rate(with_results_of(pair, earlier), port.nic)
        if earlier:
            # Wrong bytes outlast a driver. But ACS can send a transfer astray, and is often mended after the boot.
            acs_is_mended = earlier.acs_redirect and pair.acs_redirect == []
            pair = pair.but(wrong_bytes=None if acs_is_mended else earlier.wrong_bytes)
        return PairRecord(nic=port.id, seen=pair)

    def gpu_record(gpu: Gpu) -> GpuRecord:
        return GpuRecord(
            seen=with_results_of(gpu, earlier_gpus[gpu.pci].seen) if gpu.pci in unchanged else gpu,
            rails=[by_name[name].id for name in gpu.rail_names],
            pairs=[pair_record(pair) for pair in planned.known_pairs if pair.gpu == gpu.pci],
        )

    return BootMemory(
        host=with_host_results_of(planned.host, boot.host) if software_holds else planned.host,
        fingerprint=planned.fingerprint,
        last_probe_time=boot.last_probe_time if software_holds else None,
        gpus=list(map(gpu_record, planned.known_gpus)),
        nics=list(map(nic_record, planned.known_nics)),
    )
