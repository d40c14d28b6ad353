"""Every exit code of the commands. Free of pydantic, so that `probe` starts quickly."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from gpurdma.model.resource import Status

PASSED: Final = 0
FAILED: Final = 1
"""A verdict, and never anything else."""
ERROR: Final = 2
"""A wrong call, a bad file, a refusal or a crash: the command could not do its work."""
UNKNOWN: Final = 3
INTERRUPTED: Final = 130

OF_PATH: Final = {"dmabuf": PASSED, "peermem": PASSED, "partial": FAILED, "none": FAILED, "unknown": UNKNOWN}
OF_CHECK: Final = {"Passed": PASSED, "Failed": FAILED, "Incomplete": UNKNOWN}
OF_POD: Final = {"clear": PASSED, "blocked": FAILED, "unknown": UNKNOWN}
OF_CROSSCHECK: Final = {"agree": PASSED, "disagree": FAILED, "not compared": UNKNOWN}

_WEIGHTIEST_FIRST = (FAILED, ERROR, UNKNOWN)


def of_node(path: str, faults: Collection[str], blames: Collection[str], *, strict: bool = False) -> int:
    """Give the exit code for a node's path, the codes of its faults and the codes in its mark from checks.

    Wrong bytes always fail, whoever saw them: a job does not choose its path by our verdict, and would not notice
    them. Other faults count only for a caller who is strict.
    """
    marked_for_wrong_bytes = "FailedCheck" in faults and "DataCorrupted" in blames
    if "DataCorrupted" in faults or marked_for_wrong_bytes:
        return FAILED
    if strict and faults:
        return FAILED
    return OF_PATH.get(path, UNKNOWN)


def of_status(judged: "Status", *, strict: bool) -> int:
    """Give the exit code for a judged report."""
    faults = [finding.code for finding in judged.findings if finding.fault]
    blames = [blame.code for blame in judged.failed_check.blames] if judged.failed_check else []
    return of_node(judged.path, faults, blames, strict=strict)


def of_fleet(codes: Iterable[int]) -> int:
    """Give one exit code for many nodes. One that is shown to fail outweighs one that could not be tested."""
    present = set(codes)
    return next((code for code in _WEIGHTIEST_FIRST if code in present), PASSED)
