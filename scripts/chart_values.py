"""The chart's values.yaml, read with its comments, as a JSON schema and as a reference page."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.model.expectations import Expect

Schema = dict[str, Any]


def _text(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^({pattern})$"}


def _record(required: tuple[str, ...] = (), /, **properties: Schema) -> Schema:
    record = {"type": "object", "additionalProperties": False, "properties": properties}
    return record | ({"required": list(required)} if required else {})


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _expectations() -> Schema:
    """The model's own schema, without its alternatives, of which Helm would list every failed one."""
    properties = {}
    for key, field in Expect.model_json_schema()["properties"].items():
        widest = [choice for choice in field["anyOf"] if choice["type"] != "null"][-1]
        properties[key] = widest | {"description": field["description"]}
    # Helm names the path for additionalProperties, and the valid keys for propertyNames.
    return _record(**properties) | {"propertyNames": {"enum": list(properties)}}


_STRING: Schema = {"type": "string"}
_NAME: Schema = _text(r"\S+")
_OBJECT: Schema = {"type": "object"}
_DURATION = _text(r"([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h))+")
_QUANTITY = _text(r"[0-9.]+(m|[kMGT]|[KMGT]i|e[0-9]+)?") | {"type": ["string", "number", "null"]}
# No other names: an agent that asked for a GPU would take it from the scheduler.
_AMOUNTS = _record(cpu=_QUANTITY, memory=_QUANTITY, **{"ephemeral-storage": _QUANTITY})
_OPERATORS = {"enum": ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]}
_LABEL_KEY = r"([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_VALUE = r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?"
_NOT_FOR_A_POOL = ("nodes", "gpuNodes", "pools")

TYPES: dict[str, Schema] = {
    "boolean": {"type": "boolean"},
    "string": _STRING,
    "name": _NAME,
    "name or empty": _text(r"\S*"),
    "path": _text("/.*|"),
    "digest": _text("sha256:[0-9a-f]{64}|"),
    "taint key": _text(f"{_LABEL_KEY}|"),
    "label key": _text(f"{_LABEL_KEY}|"),
    "duration": _DURATION | {"allOf": [{"pattern": "[1-9]"}]},
    "duration or zero": _DURATION,
    "count": {"type": "integer", "minimum": 0},
    "count or percentage": _text("100%|[1-9][0-9]?%") | {"type": ["integer", "string"], "minimum": 1},
    "percent": {"type": "integer", "minimum": 1, "maximum": 100},
    "traffic class": {"type": "integer", "minimum": 0, "maximum": 255},
    "port": {"type": "integer", "minimum": 1024, "maximum": 65535},
    "strings": _list(_NAME),
    "expectations": _expectations(),
    "finding codes": _list({"enum": sorted({rule.code for rule in RULES})}),
    # Each pool lengthens the admission policy's expressions, which the API server limits.
    "pools": {"type": "array", "maxItems": 32},
    "string map": _OBJECT | {"additionalProperties": _STRING},
    # One of the last three would make the alerts of different nodes the same alert.
    "alert labels": _OBJECT
    | {
        "additionalProperties": _STRING,
        "propertyNames": _text("[A-Za-z_][A-Za-z0-9_]*") | {"not": {"enum": ["alertname", "node", "code"]}},
    },
    "named objects": _list(_OBJECT | {"required": ["name"], "properties": {"name": _NAME}}),
    "resources": _record(requests=_AMOUNTS, limits=_AMOUNTS),
    "affinity": _record(nodeAffinity=_OBJECT, podAffinity=_OBJECT, podAntiAffinity=_OBJECT),
    "requirements": _list(_record(("key", "operator"), key=_NAME, operator=_OPERATORS, values=_list(_STRING)))
    | {"minItems": 1},
    "tolerations": _list(
        _record(
            key=_STRING,
            value=_STRING,
            operator={"enum": ["Exists", "Equal"]},
            effect={"enum": ["", "NoSchedule", "PreferNoSchedule", "NoExecute"]},
            tolerationSeconds={"type": "integer"},
        )
    ),
}

_PAGE = """# Chart values

<!-- Generated from charts/gpurdma/values.yaml by `make generate`. -->

The chart installs with no values, and refuses unknown keys and wrong values. A duration is written as `500ms`,
`30s` or `1h30m`. [Platforms](platforms.md) says which values each kind of cluster needs.

| Value | Type | Default | Meaning |
| --- | --- | --- | --- |
"""


@dataclass(frozen=True)
class Value:
    """One setting of the chart, with what its comment says."""

    path: tuple[str, ...]
    description: str
    type: str
    default: object

    @property
    def is_required(self) -> bool:
        """Says whether the value must be there.

        Helm reads null as "remove this key", which suits only a list or a map. And `helm upgrade --reuse-values` leaves
        out a value that the older chart lacked, so the type of such a value begins with "optional".
        """
        may_be_empty = isinstance(self.default, list | dict) and self.type != "requirements"
        return not (may_be_empty or self.type.startswith("optional "))

    @property
    def choices(self) -> list[str]:
        return self.type.split(" | ") if " | " in self.type else []

    @property
    def schema(self) -> Schema:
        if self.choices:
            return {"description": self.description, "enum": [choice.strip('"') for choice in self.choices]}
        return {"description": self.description} | TYPES[self.type.removeprefix("optional ")]


def read_values(text: str) -> list[Value]:
    lines = text.splitlines()

    def walk(group: Any, defaults: dict[str, Any], path: tuple[str, ...]) -> Iterator[Value]:
        for key, node in group.value:
            here, line = (*path, key.value), key.start_mark.line
            if typed := re.fullmatch(r"\s*# @type (.+)", lines[line - 1]):
                yield Value(here, lines[line - 2].lstrip(" #"), typed[1], defaults[key.value])
            elif isinstance(node, yaml.MappingNode) and node.value:
                yield from walk(node, defaults[key.value], here)
            else:
                raise ValueError(f"{'.'.join(here)} needs a comment and a @type above it")

    return list(walk(yaml.compose(text), yaml.safe_load(text), ()))


def _pool(values: list[Value]) -> Schema:
    def same_as(group: str) -> dict[str, Schema]:
        names = (value.path[1] for value in values if value.path[0] == group)
        return {
            name: {"$ref": f"#/properties/{group}/properties/{name}"}
            for name in names
            if name not in _NOT_FOR_A_POOL
        }

    return _record(
        ("name", "nodeLabel"),
        # With its prefix and a pod's suffix, the name fits into a host name.
        name=_text("[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?"),
        nodeLabel=_record(
            ("key",), key=_text(_LABEL_KEY), values=_list(_text(_LABEL_VALUE)) | {"minItems": 1}
        ),
        image=_record(**same_as("image")),
        **same_as("agent"),
    )


def schema(values: list[Value]) -> str:
    # As another chart's dependency, this one is handed `global`, and the `enabled` of that chart's condition.
    handed_down = {"global": _OBJECT, "enabled": TYPES["boolean"]}
    root: Schema = {"$schema": "http://json-schema.org/draft-07/schema#"} | _record(**handed_down)
    for value in values:
        group = root
        for name in value.path:
            if value.is_required and name not in group.get("required", []):
                group.setdefault("required", []).append(name)
            group = group["properties"].setdefault(name, _record())
        group.clear()
        group.update(value.schema)
        if value.type == "pools":
            group["items"] = _pool(values)
    return json.dumps(root, indent=2) + "\n"


def reference(values: list[Value]) -> str:
    rows = []
    for value in values:
        kind = ", ".join(f"`{choice}`" for choice in value.choices) or value.type.removeprefix("optional ")
        default = json.dumps(value.default)
        shown = f"`{default}`" if len(default) < 90 else "see values.yaml"
        rows.append(f"| `{'.'.join(value.path)}` | {kind} | {shown} | {value.description} |\n")
    return _PAGE + "".join(rows)
