"""How much loss a timed stream may show. These figures are our own, and have not met a real fabric."""

from typing import NamedTuple

LINK_ERRORS_TO_FAIL = 10
"""The growth of a port's own error counters that fails a stream. A sound PAM4 link has a few in an hour."""


class LossLimit(NamedTuple):
    """The retransmissions in a million packets that fail a stream."""

    ppm: int
    ppm_if_slow: int
    """On a link that is too slow anyway, far fewer are enough to name the cause."""


_LOSSLESS = LossLimit(ppm=1, ppm_if_slow=1)
_MAY_DROP = LossLimit(ppm=100, ppm_if_slow=10)


def loss_limit(network: str | None) -> LossLimit:
    """Give the limit for a rail of this network.

    mlx5, bnxt_re and soft-RoCE all count gaps, and one gap has every packet in flight sent again: about a hundred at
    400 Gb/s. Ethernet may drop some packets by design. InfiniBand drops none, so there each gap is an error.
    """
    return _LOSSLESS if network == "infiniband" else _MAY_DROP
