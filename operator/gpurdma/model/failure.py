"""How device code says that a call failed."""

import errno

_KERNEL_ENOTSUPP = 524


class Failure(Exception):
    """Carries the symbol for an attempt's `error`."""

    def __init__(self, symbol: str) -> None:
        super().__init__(symbol)
        self.symbol = symbol


def errno_symbol(number: int) -> str:
    # Python calls 95 ENOTSUP, one letter away from the kernel's unrelated 524.
    special = {errno.EOPNOTSUPP: "EOPNOTSUPP", _KERNEL_ENOTSUPP: "ENOTSUPP"}
    return special.get(number) or errno.errorcode.get(number) or f"Errno{number}"
