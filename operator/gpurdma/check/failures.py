"""Lists what checks between nodes have found, and no later check has cleared."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from gpurdma.check import origins
from gpurdma.check.marks import is_as_strict, recorded_expectations
from gpurdma.kube.api import Json
from gpurdma.model.check import CheckSpec
from gpurdma.model.task import Blame


@dataclass(frozen=True)
class CheckDigest:
    """The little that the fleet view keeps of a GpuRdmaCheck."""

    name: str
    ended: str
    spec: CheckSpec | None
    """None where a newer version wrote it in words that this one does not know."""
    passed: frozenset[str]
    blamed: dict[str, str]
    """For each node that failed, the code of its first cause."""
    faults: list[Json]

    def causes(self) -> Iterator[tuple[str, str]]:
        """Yield each node that it holds something against, with the code. The blamed come first."""
        yield from self.blamed.items()
        for fault in self.faults:
            for node in fault.get("nodes", []):
                yield node, fault["code"]

    def clears(self, earlier: "CheckDigest", node: str, code: str) -> bool:
        """Say whether this check has passed the node since, by the rule that lifts a mark."""
        if node not in self.passed or self.ended <= earlier.ended:
            return False
        if self.spec is None or earlier.spec is None:
            return False
        missed_one = any(fault["code"] == "NotAsExpected" for fault in earlier.faults)
        blame = Blame(
            check=earlier.name,
            mode=earlier.spec.mode,
            traffic_class=earlier.spec.traffic_class,
            service_level=earlier.spec.service_level,
            cross_rails=earlier.spec.cross_rails,
            expect=recorded_expectations(earlier.spec, missed_one=missed_one),
            code=code,
        )
        return is_as_strict(self.spec, blame)

    def message_about(self, node: str, code: str) -> str:
        """Return the message of its fault that has this code and names this node, or nothing."""
        for fault in self.faults:
            if fault["code"] == code and node in fault.get("nodes", []):
                return str(fault.get("message", ""))
        return ""


@dataclass(frozen=True)
class FailedCause:
    """One cause that a check found. Messages name devices, so the text is the first node's."""

    check: str
    code: str
    ended: str | None
    """None where the check is known only by its marks."""
    message: str
    blamed: list[str] = field(default_factory=list)
    involved: list[str] = field(default_factory=list)
    """The other nodes that it names, such as the ends of a link for which neither can be blamed."""


def check_digest(check: Json) -> CheckDigest:
    status = check.get("status", {})
    results = status.get("results", [])
    spec = None
    with suppress(ValidationError):
        spec = CheckSpec.model_validate(check["spec"]).but(node_names=None)
    digest = CheckDigest(
        name=check["metadata"]["name"],
        ended=status.get("completionTime", ""),
        spec=spec,
        passed=frozenset(each["name"] for each in results if each["result"] == "Passed"),
        blamed={each["name"]: each.get("reason", "Failed") for each in results if each["result"] == "Failed"},
        faults=[finding for finding in status.get("findings", []) if finding.get("fault")],
    )
    if not origins.has_chosen_partners(check["metadata"]):
        return digest
    # Such a check holds nothing against a node but its marks. An automatic one is gone too soon to clear another.
    passed = (
        frozenset() if origins.is_automatic(check["metadata"]) else digest.passed | _passed_links(results)
    )
    return replace(digest, passed=passed, blamed={}, faults=[])


def _passed_links(results: Iterable[Json]) -> set[str]:
    """Name the nodes whose rails have all passed. `verify` ends a node's lasting faults only after its check."""
    with_rails = (each for each in results if each.get("rails"))
    return {each["name"] for each in with_rails if all(rail["result"] == "Passed" for rail in each["rails"])}


def failed_checks(
    checks: Iterable[CheckDigest], marks: Mapping[str, Json], nodes: Collection[str]
) -> list[FailedCause]:
    """List the causes that concern these nodes, the latest first. A node shows once for each cause.

    `marks` holds each marked node's spec.failedCheck. A mark outlives its check, and needs no right to list checks.
    """
    latest_first = sorted(checks, key=lambda check: check.ended, reverse=True)
    causes: dict[tuple[str, str], FailedCause] = {}
    shown: set[tuple[str, str]] = set()
    for check in latest_first:
        for node, code in check.causes():
            if node not in nodes or (node, code) in shown:
                continue
            if any(later.clears(check, node, code) for later in latest_first):
                continue
            shown.add((node, code))
            if (check.name, code) not in causes:
                message = check.message_about(node, code)
                causes[check.name, code] = FailedCause(check.name, code, check.ended, message)
            if check.blamed.get(node) == code:
                causes[check.name, code].blamed.append(node)
            else:
                causes[check.name, code].involved.append(node)
    for node, mark in marks.items():
        for blame in [mark, *mark.get("others", [])]:
            if (node, blame["code"]) not in shown:
                known_by_mark = FailedCause(blame["check"], blame["code"], None, blame.get("message", ""))
                cause = causes.setdefault((blame["check"], blame["code"]), known_by_mark)
                cause.blamed.append(node)
    return list(causes.values())
