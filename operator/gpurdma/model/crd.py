"""The CustomResourceDefinition, generated from the models. `python -m gpurdma.model.crd` prints it."""

import sys
from functools import cache
from typing import Any

import yaml

from gpurdma.model.base import Model
from gpurdma.model.resource import Capability
from gpurdma.model.vocabulary import GROUP, KIND, PLURAL, VERSION

Schema = dict[str, Any]

COLUMNS = [
    ("Path", "string", ".status.path"),
    ("GPUs", "integer", ".status.gpusCapable"),
    ("Distance", "string", ".status.distance"),
    ("Reason", "string", ".status.reason"),
    ("Probed", "date", ".status.lastProbeTime"),
    ("Healthy", "boolean", ".status.healthy"),
    ("Fault", "string", ".status.fault"),
]
WIDE_COLUMNS = [("Driver", ".status.gpus[*].driver"), ("Kernel", ".status.host.kernel")]
"""For `kubectl get -o wide`. The API server shows the first value that a path finds."""


def _structural(node: Schema, definitions: Schema) -> Schema:
    """Inline the references and collapse the unions, as Kubernetes takes neither those nor null."""
    node = {key: value for key, value in node.items() if key not in ("title", "default")}
    if reference := node.pop("$ref", None):
        return _structural(definitions[reference.rpartition("/")[2]] | node, definitions)
    if choices := node.pop("anyOf", None):
        # The only union of two real types is integer or number, and the last is the wider.
        widest = [choice for choice in choices if choice.get("type") != "null"][-1]
        return _structural(widest | node, definitions)
    if "properties" in node:
        node["properties"] = {key: _structural(sub, definitions) for key, sub in node["properties"].items()}
    if "items" in node:
        node["items"] = _structural(node["items"], definitions)
    if node.get("additionalProperties") is True:
        del node["additionalProperties"]
    if "enum" in node:
        node["maxLength"] = max(map(len, node["enum"]))
    return node


def schema_of(resource: type[Model], description: str) -> Schema:
    generated = resource.model_json_schema()
    fields = _structural(generated, generated["$defs"])["properties"]
    return {
        "description": description,
        "type": "object",
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": fields["spec"],
            "status": fields["status"],
        },
    }


@cache
def schema() -> Schema:
    return schema_of(Capability, "Whether a node's NICs can reach its GPUs' memory, as tried on that node.")


def defining(kind: str, plural: str, version: Schema, **more_names: object) -> Schema:
    """Define a cluster-scoped kind with a status."""
    names = {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()}
    served = {"name": VERSION, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": names | more_names,
            "versions": [served | version],
        },
    }


def definition() -> Schema:
    version = {
        "selectableFields": [{"jsonPath": ".status.path"}],
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path} for name, kind, path in COLUMNS
        ]
        + [{"name": name, "type": "string", "jsonPath": path, "priority": 1} for name, path in WIDE_COLUMNS],
        "schema": {"openAPIV3Schema": schema()},
    }
    return defining(KIND, PLURAL, version, shortNames=["capability", "gpurdma"])


class _WithoutAnchors(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def as_manifest(defined: Schema) -> str:
    body = yaml.dump(defined, Dumper=_WithoutAnchors, sort_keys=False, width=120)
    return "# Generated from the models by `make generate`.\n" + body


def manifest() -> str:
    return as_manifest(definition())


if __name__ == "__main__":
    sys.stdout.write(manifest())
