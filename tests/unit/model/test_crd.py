import pytest
from pydantic import ValidationError

from gpurdma.model import crd
from gpurdma.model.resource import Capability, Status
from tests.lab.reports import healthy
from tests.lab.tools import ROOT


def fields(schema, path):
    yield path, schema
    for name, child in schema.get("properties", {}).items():
        yield from fields(child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if key in schema:
            yield from fields(schema[key], f"{path}[]")


FIELDS = [field for part in ("spec", "status") for field in fields(crd.schema()["properties"][part], part)]


def test_the_crd_is_current():
    assert (ROOT / "crds/gpurdmacapabilities.yaml").read_text() == crd.manifest(), "run `make generate`"


def test_every_field_is_described():
    assert [
        path for path, schema in FIELDS if not schema.get("description") and not path.endswith("[]")
    ] == []


def test_every_string_list_and_map_is_bounded():
    bounds = {"string": "maxLength", "array": "maxItems", "object": "maxProperties"}
    sized = [
        (path, schema) for path, schema in FIELDS if schema["type"] in bounds and "properties" not in schema
    ]
    assert [path for path, schema in sized if bounds[schema["type"]] not in schema] == []


def test_fields_from_a_newer_version_pass_through():
    stored = Capability(status=healthy()).to_json()
    stored["status"]["gpus"][0]["firmware"] = {"version": "96.0"}
    assert Capability.model_validate(stored).to_json() == stored


def test_a_device_listed_twice_is_refused():
    stored = healthy().to_json()
    with pytest.raises(ValidationError, match="NIC mlx5_0 is listed 2 times"):
        Status.model_validate(stored | {"nics": stored["nics"] * 2})
