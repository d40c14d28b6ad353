"""A quicker parser for the server's JSON, which is the operator's largest cost at a cold start."""

import json
from typing import Any

import aiohttp
from pydantic_core import from_json


def parse(text: bytes | str) -> Any:
    """What `json.loads` returns or raises."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        # It also refuses deep nesting and half a surrogate pair, and one such object must not fail a list.
        return json.loads(text)


class QuickResponse(aiohttp.ClientResponse):
    """For kopf, which leaves the parsing of its lists to aiohttp."""

    async def json(self, **options: Any) -> Any:
        return await super().json(**{"loads": parse, **options})
