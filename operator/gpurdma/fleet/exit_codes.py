"""How a command's exit code tells of a node, or of many."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from gpurdma.model.vocabulary import NodePath

if TYPE_CHECKING:
    from gpurdma.model.conclusions import Conclusions

EXIT_CODES: dict[NodePath, int] = {"dmabuf": 0, "peermem": 0, "partial": 1, "none": 1, "unknown": 3}


def code_for(path: NodePath, faults: Collection[str], *, strict: bool = False) -> int:
    """Give the exit code for a node's path and the codes of its faults.

    Wrong bytes always give 1: a job does not choose its path by our verdict, and would not notice them.
    Other faults count only for a caller who asks for that.
    """
    if "DataCorrupted" in faults or (strict and faults):
        return 1
    return EXIT_CODES.get(path, EXIT_CODES["unknown"])


def exit_code(judged: "Conclusions", *, strict: bool) -> int:
    faults = [finding.code for finding in judged.findings if finding.fault]
    return code_for(judged.path, faults, strict=strict)


def fleet_exit_code(codes: Iterable[int]) -> int:
    """A node that is shown to fail outweighs one that could not be tested."""
    return min(set(codes) - {0}, default=0)
