"""The node's devices over one boot: what a scan shows, and what only earlier scans can tell.

A NIC that moves into a pod or is renamed is still the same NIC. A GPU or a rail that leaves the bus stays
listed, so that losing a device never improves the verdict.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpurdma.agent.flapping import track_drops
from gpurdma.agent.results.store import identity, without_results
from gpurdma.agent.results.wrong_bytes import with_known_wrong_bytes
from gpurdma.agent.scanner import Snapshot
from gpurdma.agent.settings import Settings
from gpurdma.diagnosis.rails import plan
from gpurdma.model.memory import Drop
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status

Cards = Mapping[str, str]
_OF_THE_PORT = {"name", "guid", "firmware", "link_layer", "active", "admin_down", "port_error", "gbps"}


@dataclass(frozen=True)
class Inventory:
    """The devices and their rails at the last look."""

    drops: list[Drop]
    planned: Status = field(default_factory=Status)
    """With no results: what a probe starts from."""
    earlier: Status | None = None
    """What was known before that look, under the present names, unless the software has changed since."""
    snapshot: Snapshot | None = None
    cards: Cards = field(default_factory=dict)

    def after_look(self, snapshot: Snapshot, known: Status, now: float, settings: Settings) -> "Inventory":
        """The same object where nothing changed, which is all that most looks cost."""
        starting = snapshot.booted_at is not None and now - snapshot.booted_at < settings.boot_wait
        timed = any(drop.up_since is not None for drop in self.drops)
        if snapshot is self.snapshot and starting == bool(known.host.starting) and not timed:
            return self
        same_boot = known.host.boot_id == snapshot.status.host.boot_id
        known, drops = (known, self.drops) if same_boot else (Status(), [])
        cards = {**self.cards, **snapshot.cards}

        seen = _with_hidden_nics(snapshot.status, known, cards)
        known = _renamed(known, seen, cards)
        seen = _with_departed(seen, known)
        drops = track_drops(drops, known, seen, now, settings)
        # A new driver makes each interface anew, and 0.1.0 took one that is switched off for dead.
        steady = known.fingerprint == snapshot.fingerprint(known) and not known.host.starting
        ports = {nic.name: nic for nic in known.known_nics if steady}
        seen = seen.but(
            host=seen.host.but(starting=starting or None, gpu_access=settings.gpu_access),
            nics=[_as_it_counts(nic, ports.get(nic.name), drops) for nic in seen.known_nics],
            accept_registration=settings.accept_registration or None,
            expect=settings.expect,
            ignored_findings=settings.ignored_findings,
            fingerprint=snapshot.fingerprint(seen),
        )
        # Ports come up in any order after boot, so a NIC that was the best for a moment is not held to it.
        up = {nic.name for nic in seen.known_nics if known.host.starting and not nic.down}
        rails = {gpu.pci: [name for name in gpu.rail_names if name not in up] for gpu in known.known_gpus}
        planned = plan(seen, settings.gpus, settings.nics, keep=rails)
        planned = with_known_wrong_bytes(planned, known)
        return Inventory(drops, planned, known if snapshot.has_software_of(known) else None, snapshot, cards)


def _as_it_counts(nic: Nic, old: Nic | None, drops: list[Drop]) -> Nic:
    """Only a port that is seen to be up is mended. One that is switched off tells no true rate."""
    if any(drop.nic == nic.name and drop.repeated and drop.up_since is not None for drop in drops):
        return nic.but(active=False, admin_down=None, flapping=True)
    if old and old.down and not nic.active:
        return nic.but(active=False, admin_down=None)
    return nic.but(gbps=old.gbps, port_error=old.port_error) if old and nic.admin_down else nic


def _port(nic: Nic, cards: Cards) -> tuple[str, str]:
    """What stays when udev renames a device, or when another VF comes to stand for the port."""
    if nic.pci is None:
        return nic.name, ""
    return cards.get(nic.pci, nic.pci), "" if nic.name == nic.pci else nic.name.partition(":")[2]


def _with_hidden_nics(seen: Status, known: Status, cards: Cards) -> Status:
    """A NIC that moved into a pod keeps the ports that it was last seen with."""
    visible = {nic.name for nic in seen.known_nics if not nic.hidden}
    unseen = [nic for nic in known.known_nics if nic.name not in visible]
    ports: dict[str, list[Nic]] = {}
    for nic in seen.known_nics:
        own = [old for old in unseen if nic.hidden and _port(old, cards)[0] == _port(nic, cards)[0]]
        ports[nic.name] = [nic.but(**old.model_dump(include=_OF_THE_PORT)) for old in own] or [nic]
    return seen.but(
        nics=[nic for nics in ports.values() for nic in nics],
        pairs=[pair.but(nic=nic.name) for pair in seen.known_pairs for nic in ports[pair.nic]],
    )


def _renamed(known: Status, seen: Status, cards: Cards) -> Status:
    """A device that 0.1.0 took for a NIC, and that is none, hands nothing on."""
    current = {_port(nic, cards): nic.name for nic in seen.known_nics}
    names = {
        nic.name: current.get(_port(nic, cards)) or (nic.name in current.values() and nic.pci) or nic.name
        for nic in known.known_nics
        if nic.name.partition(":")[0] not in (seen.host.other_rdma_devices or ())
    }
    return known.but(
        gpus=[gpu.but(rails=[names[n] for n in gpu.rail_names if n in names]) for gpu in known.known_gpus],
        nics=[nic.but(name=names.get(nic.name, nic.name)) for nic in known.known_nics],
        pairs=[pair.but(nic=names.get(pair.nic, pair.nic)) for pair in known.known_pairs],
    )


def _with_departed(seen: Status, known: Status) -> Status:
    """A GPU that left the bus is lost, and a rail that left is down, each in the place where it was."""
    gpus = {gpu.pci: gpu for gpu in seen.known_gpus}
    # Those that --gpu leaves out still count towards its indexes.
    earlier = [*(known.known_gpus), *(Gpu(pci=pci) for pci in known.host.excluded_gpus or ())]
    lost = {g.pci for g in earlier if g.maker.runtime} - gpus.keys() - set(seen.host.vfio_gpus or ())
    for old in earlier:
        gpu = without_results(old).but(lost=True) if old.pci in lost else gpus.get(old.pci)
        if gpu and gpu.lost:
            gpus[gpu.pci] = gpu.but(**identity(old))
    gone = {name for gpu in known.known_gpus for name in gpu.rail_names} - {n.name for n in seen.known_nics}
    dead = {"active": False, "hidden": None, "admin_down": None, "port_error": None}
    nics = [without_results(nic).but(**dead) for nic in known.known_nics if nic.name in gone]
    pairs = [without_results(pair) for pair in known.known_pairs if pair.gpu in lost or pair.nic in gone]
    all_nics, all_pairs = [*(seen.known_nics), *nics], [*(seen.known_pairs), *pairs]
    return seen.but(gpus=[gpus[pci] for pci in sorted(gpus)], nics=all_nics, pairs=all_pairs)
