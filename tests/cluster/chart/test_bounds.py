"""What one node can make the API server store."""

import pytest
import yaml

from tests.lab.api import REPORTS, ApiError
from tests.lab.tools import ROOT


def unbounded(schema, path):
    limit = {"string": "maxLength", "array": "maxItems"}.get(schema["type"])
    if "additionalProperties" in schema:
        limit = "maxProperties"
    if (limit and limit not in schema) or schema.get("x-kubernetes-preserve-unknown-fields"):
        yield path
    parts = schema.get("properties", {}) | {
        key: schema[key] for key in ("items", "additionalProperties") if key in schema
    }
    for name, part in parts.items():
        yield from unbounded(part, f"{path}.{name}")


def test_every_string_list_and_map_has_a_bound():
    crd = yaml.safe_load((ROOT / "crds/gpurdmacapabilities.yaml").read_text())
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert [*unbounded(fields["spec"], "spec"), *unbounded(fields["status"], "status")] == []


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ({"message": "x" * 100_000}, r"status\.message: Too long: may not be more than \d+"),
        ({"host": {"kernel": "x" * 5000}}, r"status\.host\.kernel: Too long"),
        (
            {"nics": [{"name": f"mlx5_{n}"} for n in range(5000)]},
            r"status\.nics: Too many: 5000: must have at most",
        ),
        (
            {"findings": [{"code": "A", "severity": "info", "devices": ["d"] * 5000}]},
            r"devices: Too many: 5000",
        ),
        ({"path": "dmabuf,other=label"}, r"status\.path: Unsupported value"),
        ({"gpusCapable": -1}, r"status\.gpusCapable.* greater than or equal to 0"),
    ],
)
def test_more_is_refused_by_field_and_limit_and_the_report_stays(cluster, status, message):
    cluster.request(
        "POST",
        REPORTS,
        {"apiVersion": "gpurdma.io/v1alpha1", "kind": "GpuRdmaCapability", "metadata": {"name": "a"}},
    )
    cluster.request("PATCH", f"{REPORTS}/a/status", {"status": {"path": "none"}})
    with pytest.raises(ApiError, match=message):
        cluster.request("PATCH", f"{REPORTS}/a/status", {"status": status})
    assert cluster.get(f"{REPORTS}/a")["status"] == {"path": "none"}
