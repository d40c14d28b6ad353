"""When a link's own errors are worth a warning. Fast links have a few anyway, so a rail is held against its siblings."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from statistics import median_low
from typing import Final

from gpurdma.agent.watching.memory import LinkErrors
from gpurdma.model.counters import name_of

WINDOW: Final = timedelta(hours=1)

_LEAST_READINGS: Final = 3
"""One burst, as when a link trains, is not growth."""
_LEAST_ERRORS: Final = 50
_TIMES_THE_SIBLINGS: Final = 10


def with_growth(errors: LinkErrors, grown: Mapping[str, int]) -> LinkErrors:
    """Add one reading's errors to the window's."""
    return errors.but(total=errors.total + sum(grown.values()), readings=errors.readings + 1)


def is_excess(errors: LinkErrors, siblings: Sequence[LinkErrors]) -> bool:
    """Say whether the errors keep growing, far above those of the node's other rails."""
    usual = median_low([sibling.total for sibling in siblings] or [0])
    is_far_above = errors.total >= max(_LEAST_ERRORS, _TIMES_THE_SIBLINGS * usual)
    return is_far_above and errors.readings >= _LEAST_READINGS


def warned(errors: LinkErrors, grown: Mapping[str, int], now: datetime) -> LinkErrors:
    """Begin the warning, or renew it. It keeps the name of the counter that led at its start."""
    leading = name_of(max(grown, key=grown.__getitem__))
    return errors.but(counter=errors.counter or leading, last_excess=now)


def in_a_new_window(errors: LinkErrors, now: datetime) -> LinkErrors:
    """Count afresh. A warning ends after a whole window with no excess."""
    if errors.last_excess and now - errors.last_excess < WINDOW:
        return errors.but(total=0, readings=0)
    return LinkErrors()
