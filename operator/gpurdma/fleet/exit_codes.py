"""How a command's exit code tells of a node, or of many."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpurdma.model.vocabulary import NodePath

if TYPE_CHECKING:
    from gpurdma.model.conclusions import Conclusions

EXIT_CODES: dict[NodePath, int] = {"dmabuf": 0, "peermem": 0, "partial": 1, "none": 1, "unknown": 3}


def exit_code(judged: "Conclusions", *, strict: bool) -> int:
    """The path decides. A fault counts only for a caller who asks for that."""
    return 1 if strict and any(finding.fault for finding in judged.findings) else EXIT_CODES[judged.path]


def fleet_exit_code(codes: Iterable[int]) -> int:
    """A node that is shown to fail outweighs one that could not be tested."""
    return min(set(codes) - {0}, default=0)
