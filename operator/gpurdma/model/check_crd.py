"""The GpuRdmaCheck's CustomResourceDefinition. `python -m gpurdma.model.check_crd` prints it."""

import sys

from gpurdma.model.check import Check, CheckSpec
from gpurdma.model.crd import Schema, as_manifest, defining, schema_of
from gpurdma.model.vocabulary import CHECK_KIND, CHECK_PLURAL

COLUMNS = [
    ("Phase", "string", ".status.phase"),
    ("Mode", "string", ".spec.mode"),
    ("Nodes", "integer", ".status.nodes.selected"),
    ("Passed", "integer", ".status.nodes.passed"),
    ("Failed", "integer", ".status.nodes.failed"),
    ("Untested", "integer", ".status.nodes.untested"),
    ("Age", "date", ".metadata.creationTimestamp"),
]


def _rules(*rules: tuple[str, str]) -> Schema:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules]}


def schema() -> Schema:
    whole = schema_of(Check, "A test of GPUDirect RDMA between nodes, which names the NIC at fault.")
    spec = whole["properties"]["spec"]
    for name, default in CheckSpec().to_json().items():
        spec["properties"][name]["default"] = default
    spec |= _rules(
        ("self == oldSelf", "a check cannot be changed: make a new one"),
        ("has(self.nodeSelector) != has(self.nodeNames)", "give nodeSelector or nodeNames, but not both"),
    )
    # Unknown fields are dropped, and a mistyped selector must not become one that takes every node.
    selector = spec["properties"]["nodeSelector"]
    selector |= _rules(
        (
            "has(self.matchLabels) && size(self.matchLabels) > 0 || "
            "has(self.matchExpressions) && size(self.matchExpressions) > 0",
            "give matchLabels or matchExpressions",
        )
    )
    selector["properties"]["matchExpressions"]["items"] |= _rules(
        (
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values, and the other operators take none",
        )
    )
    # Nor may a mistyped expectation vanish and so be met. It is kept, and the operator names it.
    spec["properties"]["expect"]["x-kubernetes-preserve-unknown-fields"] = True
    return whole | {"required": ["spec"]}


def manifest() -> str:
    columns: list[Schema] = [{"name": name, "type": kind, "jsonPath": path} for name, kind, path in COLUMNS]
    columns.append({"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1})
    version = {"additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": schema()}}
    return as_manifest(defining(CHECK_KIND, CHECK_PLURAL, version))


if __name__ == "__main__":
    sys.stdout.write(manifest())
