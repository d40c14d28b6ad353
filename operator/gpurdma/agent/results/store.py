"""What the agent holds to be true of its node, as looks and probes come in. No I/O and no clock of its own."""

from dataclasses import dataclass, replace

from gpurdma.agent import inventory
from gpurdma.agent.flapping import held_down, track_drops
from gpurdma.agent.scanner import Snapshot
from gpurdma.agent.settings import Settings
from gpurdma.diagnosis.rails import plan
from gpurdma.model.memory import Drop
from gpurdma.model.resource import Status


@dataclass(frozen=True)
class Knowledge:
    known: Status
    """The last look, with every result that still holds."""
    planned: Status
    """The same without results: what a probe starts from."""
    drops: list[Drop]
    cards: dict[str, str]
    is_up: dict[str, bool | None]
    """Each port as it is, where `known` holds a flapping one down."""
    snapshot: Snapshot | None = None

    @classmethod
    def resumed(cls, stored: Status) -> "Knowledge":
        return cls(stored, stored, (stored.agent and stored.agent.drops) or [], {}, {})

    def after_look(self, snapshot: Snapshot, now: float, settings: Settings) -> "Knowledge":
        """The same object where nothing changed, which is all that most looks cost."""
        starting = snapshot.booted_at is not None and now - snapshot.booted_at < settings.boot_wait
        unchanged = snapshot is self.snapshot and starting == bool(self.known.host.starting)
        if unchanged and track_drops(self.drops, set(), self.is_up, now, settings) == self.drops:
            return self
        same_boot = self.known.host.boot_id == snapshot.status.host.boot_id
        known, drops = (self.known, self.drops) if same_boot else (Status(), [])
        cards = self.cards | snapshot.cards

        seen = inventory.remember_hidden(snapshot.status, known, cards)
        known = inventory.follow_names(known, seen, cards)
        seen = inventory.add_vanished_rails(seen, known)
        was_up = {nic.name for nic in known.nics or () if nic.active}
        is_up = {nic.name: None if nic.hidden else nic.active for nic in seen.nics or ()}
        drops = track_drops(drops, was_up, is_up, now, settings)
        held = held_down(drops)
        seen = seen.but(
            host=seen.host.but(starting=starting or None, gpu_access=settings.gpu_access),
            nics=[
                nic.but(active=False, flapping=True) if nic.name in held else nic for nic in seen.nics or ()
            ],
            accept_registration=settings.accept_registration or None,
            expect=settings.expect,
            ignored_findings=settings.ignored_findings,
            fingerprint=snapshot.fingerprint,
        )
        planned = plan(seen, settings.gpus, settings.nics, keep=inventory.lasting_rails(known, seen))
        valid = known.fingerprint == snapshot.fingerprint
        looked = inventory.carry_results(planned, known) if valid else planned
        return Knowledge(looked, planned, drops, cards, is_up, snapshot)

    def but(self, known: Status) -> "Knowledge":
        return replace(self, known=known)
