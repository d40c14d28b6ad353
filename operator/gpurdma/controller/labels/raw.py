"""Reads a stored status without validating it, which would be most of a cold start. A wrong type reads as empty."""

from collections.abc import Mapping
from typing import Any

from gpurdma.diagnosis.findings.catalog import RULES

_CODES = {rule.code for rule in RULES}


def mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def sequence(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def mappings(value: object) -> list[dict[str, Any]]:
    return [item for item in sequence(value) if isinstance(item, dict)]


def word(value: object) -> str:
    return value[:64] if isinstance(value, str) else ""


def known_code(code: str) -> str:
    """Codes that we do not know share one name: a node could invent any number of them."""
    return code if code in _CODES else "Other"
