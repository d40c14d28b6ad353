"""Makes a check's result fit for storage. Its phase and its counts stay."""

import json
from collections.abc import Iterator

from gpurdma.model.check import MOST_FINDINGS, PASSED, CheckStatus

MOST_BYTES = 256_000
"""Of the whole object."""
_METADATA_BYTES = 4000


def _ever_shorter(status: CheckStatus) -> Iterator[CheckStatus]:
    results = [one.but(rails=None) if one.result == PASSED else one for one in status.results]
    yield status.but(results=results)
    results = [one.but(rails=[r for r in one.known_rails if r.result != PASSED] or None) for one in results]
    yield status.but(results=results)
    results = [one.but(rails=None) for one in results]
    yield status.but(results=results)
    results = sorted((one for one in results if one.result != PASSED), key=lambda one: one.result != "Failed")
    findings = status.findings
    while True:
        yield status.but(results=results, findings=findings)
        if len(results) <= len(findings) <= 1:
            return
        results, findings = results[: len(results) // 2], findings[: max(len(results), len(findings) // 2, 1)]


def shorten(status: CheckStatus, spec_bytes: int) -> CheckStatus:
    """A long list of node names in the spec takes at most half of the room away."""
    room = max(MOST_BYTES - _METADATA_BYTES - spec_bytes, MOST_BYTES // 2)

    def fits(candidate: CheckStatus) -> bool:
        return len(json.dumps(candidate.to_json(), separators=(",", ":"))) <= room

    if len(status.findings) > MOST_FINDINGS:
        status = status.but(findings=status.findings[:MOST_FINDINGS], shortened=True)
    return status if fits(status) else next(filter(fits, _ever_shorter(status.but(shortened=True))))
