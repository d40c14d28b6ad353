"""Automatic checks in one process: the operator's real decisions, on an imagined fabric and an imagined clock."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpurdma.check.automatic import grounds, records
from gpurdma.check.automatic.candidates import Candidate, LinkCheckSettings, LinkState, Pool, Request
from gpurdma.check.automatic.planning import Occupied, PlannedCheck, plan
from gpurdma.check.automatic.reach import Past
from gpurdma.check.blame import conclude
from gpurdma.check.evidence import LinkEvidence, LinkResult
from gpurdma.check.marks import mark_nodes
from gpurdma.check.members import CheckedNode
from gpurdma.check.origins import AUTOMATIC
from gpurdma.model.check import Check, CheckSpec
from gpurdma.model.last_check import LastCheck
from gpurdma.model.task import FailedCheck
from tests.lab.imagined_fabric import Fabric, run_round

START = 1_800_000_000.0
_CHECK = Check(metadata={"name": "auto", "labels": AUTOMATIC}, spec=CheckSpec(mode="reach"))


@dataclass
class Host:
    """What a node's report holds."""

    member: CheckedNode
    zone: str = ""
    request: Request | None = None
    was_tried: bool = False
    passed: dict[str, float] = field(default_factory=dict)
    """When each NIC last passed."""
    mark: FailedCheck | None = None
    last: LastCheck | None = None


class ImaginedCluster:
    """Its agents ask when they are told to, and withdraw a request once they have been tried."""

    def __init__(self, members: Iterable[CheckedNode], fabric: Fabric | None = None) -> None:
        self.hosts = {member.name: Host(member) for member in members}
        self.fabric = fabric or Fabric()
        self.settings = LinkCheckSettings()
        self.now = START
        self.are_more_coming = False
        self.made: list[tuple[float, PlannedCheck]] = []
        self.ever_marked: set[str] = set()
        self._next_routine = 0.0

    @property
    def marks(self) -> dict[str, list[str]]:
        """The blamed NICs of each marked node."""
        return {name: host.mark.devices for name, host in self.hosts.items() if host.mark}

    def ask(self, names: Iterable[str], reason: str = "TransportErrors") -> None:
        for name in names:
            self.hosts[name].request = Request(f"{reason}-{self.now}", reason)

    def boot(self) -> None:
        """Have every node ask as it does after a boot, and run those checks."""
        self.ask(self.hosts, "Boot")
        self.settle()

    def settle(self) -> None:
        """Run checks until none is due. Each takes a second."""
        while checks := self._plan():
            for planned in checks:
                self._run(planned)
            self.now += 1

    def wait(self, seconds: float, step: float = 600) -> None:
        until = self.now + seconds
        while self.now < until:
            self.now += step
            self.settle()

    def _plan(self) -> list[PlannedCheck]:
        candidates = [self._candidate(host) for host in self.hosts.values()]
        checks, self._next_routine = plan(candidates, self.settings, Occupied(), self.now, self._next_routine)
        return checks

    def _candidate(self, host: Host) -> Candidate:
        links = LinkState(
            created=START,
            is_unhealthy=bool(host.mark),
            marked_in_classes=(0,) if host.mark else (),
            last_passed=max(host.passed.values(), default=None),
            is_not_joined=host.was_tried and not host.passed,
            request=host.request,
        )
        return Candidate(host.member.name, Pool("infiniband", host.zone, ""), links, host.last)

    def _run(self, planned: PlannedCheck) -> None:
        self.made.append((self.now, planned))
        hosts = {name: self.hosts[name] for name in planned.nodes}
        for name, reason in planned.reasons.items():
            hosts[name].last = records.begun(planned.nodes[name], reason, self.now)
        members = {name: host.member for name, host in hosts.items()}
        past = Past(
            {name: host.last for name, host in self.hosts.items() if host.last},
            {name: set(host.passed) for name, host in hosts.items()},
            lambda: map(self._candidate, self.hosts.values()),
            self.are_more_coming,
        )
        results: list[LinkResult] = []

        def evidence() -> LinkEvidence:
            return LinkEvidence(members.values(), results, _CHECK.spec)

        for _, pairs in grounds.rounds(evidence, past):
            results += run_round(members, pairs, self.fabric)
        self._conclude(hosts, evidence(), past)

    def _conclude(self, hosts: dict[str, Host], evidence: LinkEvidence, past: Past) -> None:
        weighed = grounds.Grounds(evidence, past)
        earlier = {name: host.mark for name, host in hosts.items() if host.mark}
        conclusion = conclude(evidence, strangers=weighed.strangers())
        marks = earlier | mark_nodes(_CHECK, conclusion, earlier, {}, weighed.sure_nics()).changes
        for name, host in hosts.items():
            host.mark = marks.get(name)
            outcome = records.outcome_of(evidence, name, weighed.reach)
            host.last = records.ended(host.last, outcome, self.now, is_marked=bool(host.mark))
        for rail in evidence.histories:
            hosts[rail.node].was_tried = True
            hosts[rail.node].request = None
            if rail in evidence.good:
                hosts[rail.node].passed[evidence.rail(rail).nic] = self.now
        self.ever_marked.update(self.marks)
