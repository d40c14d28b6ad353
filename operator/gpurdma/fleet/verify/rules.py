"""Which checks a repaired node must pass, what each has shown, and what `verify` then says of the node."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from gpurdma.check import causes
from gpurdma.check.marks import has_passed_its_links
from gpurdma.fleet import exit_codes
from gpurdma.kube.api import Json
from gpurdma.model.check import PASSED, CheckSpec, CheckStatus
from gpurdma.model.expectations import Expect
from gpurdma.model.task import FailedCheck, Mode
from gpurdma.model.views import mapping, mappings

Links = Literal["passed", "failed", "untested"]

WRONG_BYTES: Final = "DataCorrupted"
_MARK = "FailedCheck"
_LASTING = {_MARK, WRONG_BYTES, "LinkFlapping"}
_ONLY_REACH = "so GPU memory, the rate and packet loss between nodes are untested"
_CODES: Final = {"healthy": exit_codes.PASSED, "unhealthy": exit_codes.FAILED, "untested": exit_codes.UNKNOWN}


@dataclass
class Verification:
    """What has come of one node so far. Its fields are the keys of the command's JSON."""

    node: str
    result: str = "untested"
    """healthy, unhealthy or untested."""
    links: Links = "untested"
    faults: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    code: int = exit_codes.UNKNOWN

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def stays_at_reach(self, why: str) -> None:
        self.note(f"{why}, {_ONLY_REACH}.")

    def take_check(self, name: str, mode: Mode, status: CheckStatus) -> None:
        """Take in a check by what the node's rails did in it. Its lasting faults fail it in every check."""
        self.checks.append(name)
        result = next((one for one in status.results if one.name == self.node), None)
        if result and has_passed_its_links(result):
            return
        rails = result.known_rails if result else []
        idle = {PASSED, causes.NOT_TESTED.code, *(rail.own_fault for rail in rails)}
        failures = {rail.result for rail in rails} - idle
        if mode == "bandwidth" and failures <= {causes.UNREACHABLE.code}:
            # Its rails have just reached other nodes, so these idle ones are on another fabric.
            self.stays_at_reach(f"{name} could not time every rail")
            return
        self.links = "failed" if failures else "untested"
        about = (
            one for one in status.findings if self.node in one.nodes and one.code not in _LASTING - failures
        )
        finding = next(about, None)
        self.note(f"{finding.code}: {finding.message}" if finding else f"{name}: {status.message}")

    def conclude(self, report: Json, *, forced: bool = False) -> None:
        """Give the node its result, from its latest report."""
        status = mapping(report.get("status"))
        self.faults = faults_of(status)
        is_marked = "failedCheck" in mapping(report.get("spec"))
        if is_marked and _MARK not in self.faults:
            self.faults.append(_MARK)
        if self.links == "passed" or forced:
            # A mark that has outlasted a pass is one that needs a stricter check than could be run.
            is_shown_faulty = bool(set(self.faults) - {_MARK})
            is_shown_healthy = status.get("healthy") is True and not self.faults
        else:
            is_shown_faulty = bool(self.faults if self.links == "failed" else _present_faults(status))
            is_shown_healthy = False
        if is_shown_faulty or status.get("path") in ("none", "partial"):
            self.result = "unhealthy"
        elif is_shown_healthy:
            self.result = "healthy"
        elif self.links == "passed" and is_marked:
            self.note("Its mark stays until a stricter check passes.")
        elif self.links == "passed" or forced:
            self.note(f"It has no verdict ({status.get('reason', 'NoReport')}).")
        self.code = _CODES[self.result]


def faults_of(status: Mapping[str, Any]) -> list[str]:
    codes = (finding.get("code", "") for finding in mappings(status.get("findings")) if finding.get("fault"))
    return list(dict.fromkeys(codes))


def _present_faults(status: Mapping[str, Any]) -> set[str]:
    """Give the faults that no pass would end, as their cause is still there."""
    held = {fault.get("code") for fault in mappings(status.get("faults")) if "goneSince" in fault}
    return set(faults_of(status)) - _LASTING - held


def needed_checks(mark: FailedCheck | None, mode: Mode) -> list[CheckSpec]:
    """List the checks, without their nodes, that are as strict as each blame of a mark, as far as the mode allows."""
    specs = []
    for blame in mark.blames if mark else []:
        spec = CheckSpec(
            mode=mode,
            expect=_within(mode, blame.expect),
            traffic_class=blame.traffic_class or 0,
            service_level=blame.service_level or 0,
            cross_rails=bool(blame.cross_rails),
        )
        if spec not in specs:
            specs.append(spec)
    return specs or [CheckSpec(mode=mode)]


def _within(mode: Mode, expect: Expect | None) -> Expect | None:
    """Leave out the rate, where nothing is timed."""
    if expect and mode == "reach":
        expect = expect.but(bandwidth_gbps=None)
    return expect if expect and expect.to_json() else None
