"""Quicker parsers for the server's JSON, which is the operator's largest cost at a cold start."""

import json
from collections.abc import Callable, Collection
from typing import Any

import aiohttp
from pydantic_core import SchemaValidator, ValidationError, core_schema, from_json


def parse(text: bytes | str) -> Any:
    """What `json.loads` returns or raises."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        # It also refuses deep nesting and half a surrogate pair, and one such object must not fail a list.
        return json.loads(text)


def split_events(stream: bytes) -> tuple[list[Any], bytes]:
    """The whole events at the start of a watch's bytes, and the rest."""
    *lines, rest = stream.split(b"\n")
    return [parse(line) for line in lines if line], rest


def skimmer(status_keys: Collection[str]) -> Callable[[bytes | str], Any]:
    """Like `parse`, but of the status of each item in a list it may build only these keys."""

    def having(
        fields: dict[str, core_schema.CoreSchema], others: core_schema.ExtraBehavior
    ) -> core_schema.CoreSchema:
        optional = {name: core_schema.typed_dict_field(kind, required=False) for name, kind in fields.items()}
        return core_schema.typed_dict_schema(optional, extra_behavior=others)

    status = having(dict.fromkeys(status_keys, core_schema.any_schema()), "ignore")
    page = SchemaValidator(
        having({"items": core_schema.list_schema(having({"status": status}, "allow"))}, "allow")
    )

    def skim(text: bytes | str) -> Any:
        try:
            return page.validate_json(text)
        except ValidationError:
            return parse(text)

    return skim


def parsing_with(loads: Callable[[str], Any]) -> type[aiohttp.ClientResponse]:
    """For kopf, which leaves the parsing of its lists to aiohttp."""

    class Response(aiohttp.ClientResponse):
        async def json(self, **options: Any) -> Any:
            return await super().json(**{"loads": loads, **options})

    return Response
