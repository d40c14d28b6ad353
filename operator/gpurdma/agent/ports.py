"""Finds each port of a scan in the agent's memory, and holds its past against it.

A NIC that moves into a pod or is renamed is still the same NIC. A rail of the baseline that is gone stays listed, so
that losing it never improves the verdict. A port that is down stays so until it is seen up, unless it only retrains
on its way to or from a pod or a driver.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpurdma.agent.baseline import rail_id
from gpurdma.agent.identity import DeviceId, is_same_part, match, nic_id
from gpurdma.agent.memory import BootMemory, NicRecord, PortPast, PortState, without_results
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.snapshot import Snapshot
from gpurdma.model.baseline import BaselineRail
from gpurdma.model.observations import Nic

REBINDING = timedelta(minutes=2)
"""How long a device may be without a driver, on its way from one to another."""
_RETRAINING = timedelta(minutes=1)
"""How long a link may take to come up, once its interface has been switched on."""
_OF_THE_PORT = {"name", "guid", "firmware", "link_layer", "active", "admin_down", "port_error", "gbps"}
"""What a scan cannot tell of a NIC that is out of sight."""


@dataclass(frozen=True)
class Port:
    """A NIC's port as it counts at this look, with what is remembered of it."""

    id: DeviceId
    nic: Nic
    scanned_as: str | None
    """Its name in the scan's pairs. One that is gone has none."""
    record: NicRecord | None = None
    rail: BaselineRail | None = None
    is_same_part: bool = True
    past: PortPast | None = None


def find_ports(snapshot: Snapshot, boot: BootMemory, rails: Sequence[BaselineRail]) -> list[Port]:
    """List the ports that are in sight, those that a pod has taken, and the baseline's rails that are gone."""
    remembered = _remembered(snapshot, boot, rails)
    physical = snapshot.physical_functions
    scanned = {nic.name: nic_id(nic, physical) for nic in snapshot.status.known_nics}
    in_sight = [scanned[nic.name] for nic in snapshot.status.known_nics if not nic.hidden]
    matches = match(in_sight, remembered)
    unmatched = {known: port for known, port in remembered.items() if known not in matches.values()}

    ports = []
    for nic in snapshot.status.known_nics:
        device = scanned[nic.name]
        if known := matches.get(device):
            same = is_same_part(device, known)
            ports.append(
                replace(remembered[known], id=device, nic=nic, scanned_as=nic.name, is_same_part=same)
            )
            continue
        last_seen = [known for known in unmatched if nic.hidden and known.address == device.address]
        for known in last_seen:
            port = unmatched.pop(known)
            as_last_seen = nic.but(**port.nic.model_dump(include=_OF_THE_PORT))
            ports.append(replace(port, nic=as_last_seen, scanned_as=nic.name))
        if not last_seen:
            ports.append(Port(device, nic, nic.name))

    host = snapshot.status.host
    for known, port in unmatched.items():
        is_no_nic = port.nic.name.partition(":")[0] in (host.other_rdma_devices or ())
        if port.rail and not is_no_nic and known.address not in (host.vfio_nics or ()):
            gone = without_results(port.nic).but(
                lost=True, active=False, hidden=None, admin_down=None, port_error=None
            )
            ports.append(replace(port, nic=gone))
    return _with_distinct_names(ports)


def _remembered(snapshot: Snapshot, boot: BootMemory, rails: Sequence[BaselineRail]) -> dict[DeviceId, Port]:
    """Index the ports of this boot's last look, and the baseline's rails that are not among them."""
    physical = snapshot.physical_functions
    records = {
        record.id._replace(address=physical.get(record.id.address, record.id.address)): record
        for record in boot.nics
    }
    entries = {}
    for rail in rails:
        device = rail_id(rail)
        entries[device._replace(address=physical.get(device.address, device.address))] = rail
    matches = match(records, entries)
    ports = {}
    for device, record in records.items():
        entry = entries.pop(matches[device]) if device in matches else None
        ports[device] = Port(device, record.seen, None, record, entry)
    for device, rail in entries.items():
        described = rail.model_dump(include={"guid", "pci", "device_id", "driver", "link_layer", "gbps"})
        ports[device] = Port(device, Nic(name=rail.nic, **described), None, rail=rail)
    return ports


def _with_distinct_names(ports: Sequence[Port]) -> list[Port]:
    """Name a port by its address where its remembered name has since been given to another."""
    taken = {port.nic.name for port in ports if port.nic.name == port.scanned_as}
    named = []
    for port in ports:
        if port.nic.name != port.scanned_as and port.nic.name in taken:
            address = port.nic.pci or port.id.address
            name = f"{address}:{port.id.port}" if port.id.port else address
            port = replace(port, nic=port.nic.but(name=f"once-{name}" if name in taken else name))
        taken.add(port.nic.name)
        named.append(port)
    return named


def as_it_counts(
    port: Port, snapshot: Snapshot, now: datetime, settings: AgentSettings, *, is_steady: bool
) -> Port:
    """Hold a port's past against it. `is_steady` is false after a boot or a new driver, when that past says nothing."""
    record = port.record if port.is_same_part else None
    past = _next_past(port, record, snapshot, now, settings)
    if record is None:
        return replace(port, past=past)
    nic = port.nic
    earlier = record.seen
    is_on_its_way = _is_on_its_way(record, past, now, settings)
    if is_on_its_way:
        # A port that is down tells no true rate.
        rate = port.rail.gbps if earlier.down and port.rail else earlier.gbps
        nic = nic.but(hidden=True, active=None, admin_down=None, lost=None, gbps=rate)
    if is_steady and earlier.down and not nic.active and not is_on_its_way:
        nic = nic.but(active=False, admin_down=None)
    elif is_steady and nic.admin_down:
        nic = nic.but(gbps=earlier.gbps, port_error=earlier.port_error)
    return replace(port, nic=nic, past=past)


def is_waited_for(record: NicRecord) -> bool:
    """Say whether the mere passing of time can change how a port counts."""
    past = record.past
    if past is None:
        return False
    if past.state == "off":
        return not (past.lent or past.left_off)
    return past.state in ("retraining", "unbound") and not record.seen.down


def _is_on_its_way(record: NicRecord, past: PortPast, now: datetime, settings: AgentSettings) -> bool:
    """Say whether a port only seems down or gone, as it moves to a pod, from one, or to another driver."""
    if not record.seen.down:
        patience = {"retraining": _RETRAINING, "unbound": REBINDING}.get(past.state)
        return patience is not None and now < past.since + patience
    # A CNI takes a link down before it moves it, and a look may fall in between.
    before = record.past
    if before is None or before.state != "down" or past.state != "hidden":
        return False
    return (now - before.since).total_seconds() < 2 * settings.look_interval


def _state(port: Port, snapshot: Snapshot, before: PortPast | None, *, is_lent: bool) -> PortState:
    """Name what a look shows of a port."""
    nic = port.nic
    if nic.lost:
        return "unbound" if port.id.address in snapshot.on_the_bus else "gone"
    if nic.hidden:
        return "hidden"
    if nic.admin_down:
        return "off"
    if not nic.down:
        return "up"
    was_away = before is not None and before.state in ("hidden", "off", "unbound", "retraining")
    return "retraining" if is_lent or was_away else "down"


def _next_past(
    port: Port, record: NicRecord | None, snapshot: Snapshot, now: datetime, settings: AgentSettings
) -> PortPast:
    """Follow a port from one state to the next."""
    before = record.past if record else None
    has_interface = port.scanned_as in snapshot.with_an_interface
    had_interface = has_interface or (before is not None and before.had_interface)
    is_lent = not port.nic.lost and (bool(port.nic.hidden) or (had_interface and not has_interface))
    state = _state(port, snapshot, before, is_lent=is_lent)
    if before is None:
        return PortPast(state=state, since=now, had_interface=had_interface, lent=is_lent)
    since = before.since if state == before.state else now
    # A pod hands its NIC back switched off.
    lent = is_lent or (before.lent and state == "off")
    is_left_off = state == "off" and not lent and (now - since).total_seconds() >= settings.stale_after
    has_come_back = state == "up" and (before.state != "up" or before.lent) and not is_lent
    return PortPast(
        state=state,
        since=since,
        had_interface=had_interface,
        lent=lent,
        left_off=is_left_off,
        unproven=has_come_back or (before.unproven and state == "up" and not is_lent),
    )
