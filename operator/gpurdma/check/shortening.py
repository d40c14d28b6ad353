"""Makes a check's result fit for storage. Its phase and its counts stay."""

from collections.abc import Iterator

from gpurdma.diagnosis.shortening import stored_bytes
from gpurdma.model.check import MOST_FINDINGS, PASSED, CheckStatus, NodeResult

MOST_BYTES = 256_000
"""The most that the whole object may take."""
_METADATA_BYTES = 4000


def _without_passed_rails(result: NodeResult) -> NodeResult:
    rails = [rail for rail in result.known_rails if rail.result != PASSED or rail.own_fault]
    return result.but(rails=rails or None)


def _with_recorded_rails(result: NodeResult) -> NodeResult:
    rails = [rail for rail in result.known_rails if rail.record]
    return result.but(rails=rails or None)


def _ever_shorter(status: CheckStatus) -> Iterator[CheckStatus]:
    """Give the status with less and less detail. What passed goes first, and what failed goes last."""
    results = [result.but(rails=None) if result.result == PASSED else result for result in status.results]
    yield status.but(results=results)

    results = [_without_passed_rails(result) for result in results]
    yield status.but(results=results)

    results = [_with_recorded_rails(result) for result in results]
    yield status.but(results=results)

    results = [result.but(rails=None) for result in results]
    yield status.but(results=results)

    results = [result for result in results if result.result != PASSED]
    results.sort(key=lambda result: result.result != "Failed")
    findings = status.findings
    yield status.but(results=results)

    while len(findings) > 1 or len(results) > len(findings):
        findings = findings[: max(len(results), len(findings) // 2, 1)]
        results = results[: len(results) // 2]
        yield status.but(results=results, findings=findings)


def shorten(status: CheckStatus, spec_bytes: int) -> CheckStatus:
    """Cut a status until it fits beside its spec. A long list of node names there takes at most half of the room."""
    room = max(MOST_BYTES - _METADATA_BYTES - spec_bytes, MOST_BYTES // 2)

    def fits(candidate: CheckStatus) -> bool:
        return stored_bytes(candidate.to_json()) <= room

    if len(status.findings) > MOST_FINDINGS:
        status = status.but(findings=status.findings[:MOST_FINDINGS], shortened=True)
    if fits(status):
        return status
    return next(filter(fits, _ever_shorter(status.but(shortened=True))))
