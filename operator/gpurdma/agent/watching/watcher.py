"""Follows a node's rails through readings of their counters and of the kernel log."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from gpurdma.agent.identity import DeviceId, match
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.snapshot import Snapshot
from gpurdma.agent.watching import breakdowns, changes, drops, link_errors, requests, transport
from gpurdma.agent.watching.clock import Moment, as_time
from gpurdma.agent.watching.history import entry, of_check, of_faults, with_entries
from gpurdma.agent.watching.memory import Drops, LinkErrors, RailRecord, WatchMemory
from gpurdma.agent.watching.readings import KernelEvent, LogReading, Meaning, PcieReading, PortReading, Rail
from gpurdma.model import counters
from gpurdma.model.history import Entry
from gpurdma.model.observations import Observations
from gpurdma.model.resource import Status
from gpurdma.model.watching import ClearRequest, Watched


class Watcher:
    """Applies the rules of this package, and keeps their memory."""

    def __init__(
        self, settings: AgentSettings, memory: WatchMemory, now: float, last_heard: datetime | None
    ) -> None:
        """`last_heard` is when the agent before this one last wrote."""
        self.rails: tuple[Rail, ...] = ()
        """Those of the last look."""
        self._settings = settings
        self._memory = memory.not_after(as_time(now))
        self._records = {record.id: record for record in self._memory.rails}
        """They stand in for the memory's own list, and include broken rails that are not there just now."""
        self._is_first_on_the_node = memory.boot_id is None
        self._gpus: list[str] = []
        self._ways: Mapping[DeviceId, Sequence[str]] = {}
        self._booted_at: float | None = None
        self._is_starting = False
        self._last_read = last_heard or as_time(now)
        self._own_traffic = transport.OwnTraffic()
        self._under_test: set[DeviceId] = set()
        """The rails that the last test began on, and that have had no new trouble since."""
        self._next_probe: float | None = None
        self._has_gpu_error = False

    @property
    def memory(self) -> WatchMemory:
        return self._memory.but(rails=list(self._records.values()))

    @property
    def log_sequence(self) -> int:
        """The number of the last record of this boot's kernel log that has been taken in."""
        return self._memory.log_sequence

    def _tell(self, entries: Iterable[Entry]) -> None:
        if news := list(entries):
            self._memory = self._memory.but(history=with_entries(self._memory.history, news))

    def see_look(self, snapshot: Snapshot, known: Observations, rails: Sequence[Rail], at: Moment) -> None:
        """Take in the node's devices, as a look or a probe has left them."""
        self._booted_at = snapshot.booted_at
        self._is_starting = bool(known.host.starting)
        self._gpus = [gpu.pci for gpu in known.known_gpus]
        boot_id = known.host.boot_id or ""
        was_running = self._memory.boot_id is not None
        if boot_id != self._memory.boot_id:
            self._records = {device: record.in_a_new_boot() for device, record in self._records.items()}
            self._memory = self._memory.but(
                boot_id=boot_id, log_sequence=-1, fatal_pcie_errors={}, request=None
            )
            # An agent that has lost its memory may still have the history.
            if was_running or (self._booted_at is not None and not self._memory.history):
                booted_at = at.seconds if self._booted_at is None else self._booted_at
                self._tell([entry(at.wall_at(booted_at), "Boot", "The node booted.")])
        self._follow(rails, is_first_look=not was_running)
        seen = changes.versions_of(known, rails, snapshot.driver_versions)
        versions, changed = changes.changes(self._memory.versions, seen, at.wall)
        self._memory = self._memory.but(versions=versions)
        self._tell(changed)

    def _follow(self, rails: Sequence[Rail], *, is_first_look: bool) -> None:
        """Give each rail its record. A new part starts with a clean one."""
        earlier = self._records
        matches = match([rail.id for rail in rails], earlier)
        self.rails = tuple(rails)
        self._records = {}
        for rail in rails:
            record = earlier.pop(matches[rail.id]) if rail.id in matches else None
            is_replaced = record and record.id.unique and rail.id.unique not in (None, record.id.unique)
            if record is None or is_replaced:
                record = RailRecord(id=rail.id)
                if self._is_starting or not is_first_look:
                    record = requests.wishing(record, "Boot" if self._is_starting else "RailUp")
            self._records[rail.id] = requests.after_a_look(record.but(id=rail.id), rail)
        self._records |= {device: record for device, record in earlier.items() if record.has_a_lasting_fault}

    def see_ports(self, readings: Mapping[DeviceId, PortReading], at: Moment) -> None:
        """Take in a reading of the ports."""
        of_others = {}
        of_either = {}
        noisy = []
        for rail in self.rails:
            reading = readings.get(rail.id)
            if reading is None:
                continue
            record = self._records[rail.id]
            grown = {}
            if record.counters and reading.incarnation == record.incarnation:
                grown = counters.growth(record.counters, reading.counters)
            record = self._with_drops(record, rail, reading, at)
            others, either = self._own_traffic.sort(rail.id, grown, at.seconds)
            of_others[rail.nic.name] = others
            of_either[rail.nic.name] = either
            if transport.asks_for_a_check(others):
                record = requests.wishing(record, "TransportErrors")
            if (errors := counters.of_signal(grown, "link error")) and not record.drops.excused_until:
                record = record.but(errors=link_errors.with_growth(record.errors, errors))
                noisy.append((rail, errors))
            self._records[rail.id] = self._with_values(record, rail, reading, at)
        self._last_read = at.steady
        self._tell(transport.entries(of_others, at.wall))
        self._tell(transport.entries(of_either, at.wall, ", perhaps by our own test"))
        for rail, errors in noisy:
            self._weigh_link_errors(rail, errors, at)

    def _with_drops(self, record: RailRecord, rail: Rail, reading: PortReading, at: Moment) -> RailRecord:
        now = at.steady
        count = drops.counted(record, reading)
        boot_wait_ends = (
            now if self._booted_at is None else as_time(self._booted_at + self._settings.boot_wait)
        )
        link = drops.excused(record, reading, now, boot_wait_ends)
        if count:
            self._tell([entry(at.wall, "LinkDown", "The link went down.", rail.nic.name, count)])
            link = drops.with_more(link, count, now, now - self._last_read, self._settings)
            record = record if link.flapping else requests.wishing(record, "RailUp")
        link = drops.held(link, is_up=bool(reading.up), now=now, settings=self._settings)
        return record if link is record.drops else record.but(drops=link)

    def _with_values(self, record: RailRecord, rail: Rail, reading: PortReading, at: Moment) -> RailRecord:
        """Keep a reading to hold the next one against. A counter that it lacks keeps its last value."""
        earlier = record.counters or {}
        values = (
            {**earlier, **reading.counters} if reading.incarnation == record.incarnation else reading.counters
        )
        if (values, reading.incarnation, reading.up) == (record.counters, record.incarnation, record.up):
            return record
        saturated = counters.saturated(values)
        if saturated and not counters.saturated(earlier):
            self._tell([entry(at.wall, "LinkErrors", f"{saturated} stands at its maximum.", rail.nic.name)])
            record = requests.wishing(record, "LinkErrors")
        return record.but(counters=dict(values), incarnation=reading.incarnation, up=reading.up)

    def _weigh_link_errors(self, rail: Rail, grown: Mapping[str, int], at: Moment) -> None:
        record = self._records[rail.id]
        if not link_errors.is_excess(
            record.errors, [self._records[each.id].errors for each in self.rails if each is not rail]
        ):
            return
        if record.errors.counter is None:
            record = requests.wishing(record, "LinkErrors")
        errors = link_errors.warned(record.errors, grown, at.steady)
        self._records[rail.id] = record.but(errors=errors)
        message = f"The link's own errors keep growing ({errors.counter})."
        self._tell([entry(at.wall, "LinkErrors", message, rail.nic.name, sum(grown.values()))])

    def see_pcie(self, reading: PcieReading, at: Moment) -> None:
        """Take in a reading of the PCIe errors. The kernel log has mostly told of a new one already."""
        self._ways = reading.ways
        before = self._memory.fatal_pcie_errors
        self._memory = self._memory.but(fatal_pcie_errors={**before, **reading.fatal_errors})
        for function, count in counters.growth(before, reading.fatal_errors).items():
            if all(record.fatal_pcie_error != function for record in self._records.values()):
                message = "It had a fatal PCIe error (aer_dev_fatal)."
                self._tell([entry(at.wall, "Kernel", message, self._name_of(function), count)])
            self._see_fatal_pcie_error(function)

    def _see_fatal_pcie_error(self, function: str) -> None:
        for rail in self.rails:
            if function in self._ways.get(rail.id, ()) or function == rail.nic.pci:
                self._records[rail.id] = self._records[rail.id].but(fatal_pcie_error=function)
                self._under_test.discard(rail.id)

    def see_log(self, reading: LogReading, at: Moment) -> None:
        """Take in a reading of the kernel log.

        What was logged before any agent ran on the node is only history. The first probe shows what is left of it.
        """
        self._memory = self._memory.but(log_sequence=reading.sequence)
        ours = {*self._gpus, *(function for way in self._ways.values() for function in way)}
        ours |= {function for rail in self.rails for function in (rail.id.address, rail.nic.pci) if function}
        told = []
        for event in reading.events:
            function = event.function and next(
                (each for each in sorted(ours) if each.endswith(event.function)), None
            )
            if event.function and not function:
                continue
            # The kernel's own clock drifts, so it dates only what we did not see arrive.
            logged_at = at.seconds
            if reading.is_backlog and self._booted_at is not None:
                logged_at = self._booted_at + event.uptime
            device = function and self._name_of(function)
            told.append(entry(at.wall_at(logged_at), "Kernel", event.sentence, device, event.count))
            if function and not (reading.is_backlog and self._is_first_on_the_node):
                self._see_event(event, function, at)
        self._tell(told)

    def take_gpu_error(self) -> bool:
        """Say whether a GPU's driver has logged an error since the last call."""
        had_error = self._has_gpu_error
        self._has_gpu_error = False
        return had_error

    def _see_event(self, event: KernelEvent, function: str, at: Moment) -> None:
        if event.meaning is Meaning.GPU_ERROR:
            self._has_gpu_error = True
        elif event.meaning is Meaning.FATAL_PCIE_ERROR:
            self._see_fatal_pcie_error(function)
        for rail in self._rails_at(function):
            record = self._records[rail.id]
            self._records[rail.id] = breakdowns.with_firmware_news(record, event.meaning, at.steady)
            if event.meaning in (Meaning.FIRMWARE_FAILING, Meaning.FIRMWARE_FAILED):
                self._under_test.discard(rail.id)

    def _rails_at(self, function: str) -> list[Rail]:
        return [rail for rail in self.rails if function in (rail.id.address, rail.nic.pci)]

    def _name_of(self, function: str) -> str:
        """Name a rail as the report does, and any other function by its address."""
        return next((rail.nic.name for rail in self._rails_at(function)), function)

    def pass_time(self, at: Moment) -> None:
        """Do what is due after any news: begin a new window for link errors, and ask for a check."""
        now = at.steady
        start = self._memory.error_window_start
        if start is None and any(
            record.errors.total or record.errors.counter for record in self._records.values()
        ):
            self._memory = self._memory.but(error_window_start=now)
        elif start and now - start >= link_errors.WINDOW:
            self._memory = self._memory.but(error_window_start=None)
            for device, record in self._records.items():
                self._records[device] = record.but(errors=link_errors.in_a_new_window(record.errors, now))
        rails = {rail.id: rail for rail in self.rails}
        self._memory = requests.with_request(self.memory, rails, now, at.wall, is_starting=self._is_starting)
        self._records = {record.id: record for record in self._memory.rails}

    def begin_test(self, nics: Collection[str]) -> None:
        """Take in that a probe or a check begins to use these NICs."""
        used = {rail.nic.name: rail.id for rail in self.rails if rail.nic.name in nics}
        self._own_traffic.begin(used)
        self._under_test = set(used.values())

    def end_test(self, used: Collection[str], failed_connections: Mapping[str, int], at: Moment) -> None:
        """Take in which NICs the test did use, and how many of its connections have failed on each."""
        self._own_traffic.end(used, failed_connections, at.seconds)

    def see_probe(self, fresh: Observations) -> None:
        """Take in a probe's results, which end what was held against each rail that passed."""
        results = breakdowns.probe_results(fresh)
        for rail in self.rails:
            if results.get(rail.nic.name) and rail.id in self._under_test:
                self._records[rail.id] = breakdowns.mended(self._records[rail.id])

    def see_link_results(self, results: Sequence[tuple[str, str, bool, str | None]], at: Moment) -> None:
        """Take in how a check's links ended, each as the check, the NIC, whether it passed, and its error."""
        ids = {rail.nic.name: rail.id for rail in self.rails}
        for _, nic, _, _ in results:
            if device := ids.get(nic):
                self._records[device] = self._records[device].but(wish=None, is_requested=False)
        self._tell(of_check(results, at.wall))

    def see_verdict(self, status: Status, unseen: Collection[str], wall: datetime) -> None:
        """Tell of each fault that has begun or ended."""
        standing, told = of_faults(self._memory.faults, status, unseen, wall)
        self._memory = self._memory.but(faults=standing)
        self._tell(told)

    def clear(self, request: ClearRequest, at: Moment) -> None:
        """End all that outlasts its cause, and forget the drops and errors that would soon bring it back."""
        for device, record in self._records.items():
            link = Drops(excused_until=record.drops.excused_until)
            self._records[device] = breakdowns.mended(record).but(drops=link, errors=LinkErrors())
        how = "by force, without a test" if request.force else "after a test"
        self._tell([entry(at.wall, "Cleared", f"The lasting faults were cleared {how}.")])
        self._memory = self._memory.but(served_clear_request=request.id)

    def forget_the_rails(self) -> None:
        """Drop what is held against rails that have turned out to be another machine's."""
        self._records = {}

    def take_gpus_to_probe(self, now: float) -> set[str]:
        """Give the GPUs of the rails that wait for a probe to pass, whenever it is time to try again."""
        broken = [rail for rail in self.rails if breakdowns.is_broken(self._records[rail.id], as_time(now))]
        if not broken:
            self._next_probe = None
        elif self._next_probe is None:
            self._next_probe = now + breakdowns.FIRST_PROBE_SECONDS
        elif now >= self._next_probe:
            self._next_probe = now + self._settings.retry_max
            return {gpu for rail in broken for gpu in rail.gpus}
        return set()

    def between_flaps(self, now: float) -> set[str]:
        """Name the flapping rails that are up, or are expected back in a moment."""
        links = {rail.nic.name: self._records[rail.id].drops for rail in self.rails}
        return {
            name for name, link in links.items() if link.flapping and not drops.is_dead(link, as_time(now))
        }

    def watched(self, now: float) -> list[Watched]:
        """List the rails against which anything is held."""
        found = []
        for rail in self.rails:
            record = self._records[rail.id]
            held = {
                "flapping": record.drops.flapping or None,
                "fatal_pcie_error": record.fatal_pcie_error,
                "firmware_failed": breakdowns.firmware_has_failed(record, as_time(now)) or None,
                "growing_counter": record.errors.counter,
                "saturated_counter": counters.saturated(record.counters or {}),
            }
            if any(held.values()):
                found.append(Watched(nic=rail.nic.name).but(**held))
        return found
