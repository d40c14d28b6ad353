"""Tells by its metadata who has made a check.

Where the operator or `verify` has chosen the partners, they may be on another fabric. A failure then says little.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Final

from gpurdma.model.labels import PREFIX

AUTOMATIC: Final = {f"{PREFIX}automatic": "true"}
_VERIFIED = f"{PREFIX}verifies"


def is_automatic(metadata: Mapping[str, Any]) -> bool:
    return AUTOMATIC.items() <= (metadata.get("labels") or {}).items()


def verifying(nodes: Iterable[str]) -> dict[str, Any]:
    """Give the metadata of a check that `verify` makes for these nodes. It marks none of their partners."""
    return {"annotations": {_VERIFIED: ",".join(nodes)}}


def verified_nodes(metadata: Mapping[str, Any]) -> list[str] | None:
    """List the nodes for which `verify` has made a check, or give None if it has not made it."""
    names: str | None = (metadata.get("annotations") or {}).get(_VERIFIED)
    return None if names is None else names.split(",")


def has_chosen_partners(metadata: Mapping[str, Any]) -> bool:
    """Say whether a program, and no person, has put these nodes together."""
    return is_automatic(metadata) or verified_nodes(metadata) is not None
