"""What checks between nodes have found, and no later check has cleared. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from gpurdma.kube.api import Json


@dataclass(frozen=True)
class CheckDigest:
    """The little that the fleet view keeps of a GpuRdmaCheck."""

    name: str
    ended: str
    spec: Json
    passed: frozenset[str]
    blamed: dict[str, str]
    """For each node that failed, the code of its first cause."""
    faults: list[Json]

    def clears(self, earlier: "CheckDigest", node: str) -> bool:
        """Say whether this check has passed the node since, and tested all that the earlier one did."""
        return (
            node in self.passed
            and self.ended > earlier.ended
            and self.spec.get("mode", "bandwidth") in ("bandwidth", earlier.spec.get("mode"))
            and self.spec.get("trafficClass", 0) == earlier.spec.get("trafficClass", 0)
            # Other values are the user's correction, and a mark that they do not lift still shows.
            and self.spec.get("expect", {}).keys() >= earlier.spec.get("expect", {}).keys()
        )

    def message_about(self, node: str, code: str) -> str:
        about = (each for each in self.faults if each["code"] == code and node in each.get("nodes", ()))
        return str(next(about, {}).get("message", ""))


@dataclass(frozen=True)
class Failure:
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
    return CheckDigest(
        name=check["metadata"]["name"],
        ended=status.get("completionTime", ""),
        spec=check["spec"],
        passed=frozenset(each["name"] for each in results if each["result"] == "Passed"),
        blamed={each["name"]: each.get("reason", "Failed") for each in results if each["result"] == "Failed"},
        faults=[finding for finding in status.get("findings", []) if finding.get("fault")],
    )


def failed_checks(
    checks: Iterable[CheckDigest], marks: Mapping[str, Json], nodes: Collection[str]
) -> list[Failure]:
    """List the failures that concern these nodes, the latest first. A node shows once for each cause.

    `marks` holds each marked node's spec.failedCheck. A mark outlives its check, and needs no right to list checks.
    """
    latest_first = sorted(checks, key=lambda check: check.ended, reverse=True)
    failures: dict[tuple[str, str], Failure] = {}
    shown: set[tuple[str, str]] = set()
    for check in latest_first:
        named = [(node, fault["code"]) for fault in check.faults for node in fault.get("nodes", ())]
        for node, code in [*check.blamed.items(), *named]:
            if node not in nodes or (node, code) in shown:
                continue
            if any(later.clears(check, node) for later in latest_first):
                continue
            shown.add((node, code))
            if (check.name, code) not in failures:
                message = check.message_about(node, code)
                failures[check.name, code] = Failure(check.name, code, check.ended, message)
            failure = failures[check.name, code]
            (failure.blamed if check.blamed.get(node) == code else failure.involved).append(node)
    for node, mark in marks.items():
        for blame in [mark, *mark.get("others", [])]:
            if (node, blame["code"]) not in shown:
                by_mark = Failure(blame["check"], blame["code"], None, blame.get("message", ""))
                failures.setdefault((blame["check"], blame["code"]), by_mark).blamed.append(node)
    return list(failures.values())
