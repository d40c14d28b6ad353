"""How a command's exit code tells of a node, or of many."""

from collections.abc import Iterable

from gpurdma.model.vocabulary import NodePath

EXIT_CODES: dict[NodePath, int] = {"dmabuf": 0, "peermem": 0, "partial": 1, "none": 1, "unknown": 3}


def fleet_exit_code(codes: Iterable[int]) -> int:
    """A node that is shown to fail outweighs one that could not be tested."""
    return min(set(codes) - {0}, default=0)
