"""How device code says that a call failed."""

import errno

from gpurdma.model.vocabulary import NO_COMPLETION

_KERNEL_ENOTSUPP = 524


class Failure(Exception):
    """Carries the symbol for an attempt's `error`."""

    def __init__(self, symbol: str) -> None:
        super().__init__(symbol)
        self.symbol = symbol

    @property
    def is_of_a_transfer(self) -> bool:
        """Whether the NIC took a request, and failed it or never completed it."""
        return self.symbol == NO_COMPLETION or self.symbol.startswith("IBV_WC_")


def errno_symbol(number: int) -> str:
    # Python calls 95 ENOTSUP, one letter away from the kernel's unrelated 524.
    special = {errno.EOPNOTSUPP: "EOPNOTSUPP", _KERNEL_ENOTSUPP: "ENOTSUPP"}
    return special.get(number) or errno.errorcode.get(number) or f"Errno{number}"
