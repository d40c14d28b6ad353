"""A vendor's C library, whose functions return 0 or a status."""

import ctypes
from collections.abc import Callable, Iterable

from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import LIBRARY_MISSING, SYMBOL_MISSING


class Library:
    """A loaded C library. Symbols are looked up when called, so that one build loads any driver, old ones included."""

    def __init__(self, names: Iterable[str], status_symbol: Callable[[int], str]) -> None:
        self._status_symbol = status_symbol
        errors = []
        for name in names:
            try:
                self._library = ctypes.CDLL(name)
                return
            except OSError as error:
                errors.append(error)
        raise Failure(LIBRARY_MISSING) from errors[0]

    def has(self, function: str) -> bool:
        return hasattr(self._library, function)

    def attempt(self, function: str, *arguments: object) -> bool:
        """Call a function that is optional or only releases, and say whether it worked.

        Pass anything wider than an int as a ctypes value.
        """
        return self.has(function) and not getattr(self._library, function)(*arguments)

    def call(self, function: str, *arguments: object) -> None:
        if not self.has(function):
            raise Failure(SYMBOL_MISSING)
        if status := getattr(self._library, function)(*arguments):
            raise Failure(self._status_symbol(status))
