"""The CRD that the operator meets may be absent, or a newer version's."""

import pytest

from tests.lab.api import REPORTS, ApiError
from tests.lab.label_history import our_labels
from tests.lab.publishing import deeply_nested, publish
from tests.lab.waiting import wait_for

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpurdmacapabilities.gpurdma.io"
SCHEMA = "/spec/versions/0/schema/openAPIV3Schema"


@pytest.fixture
def lax_crd(scene):
    """Lets any status through."""

    def use(schema):
        patch = [{"op": "replace", "path": SCHEMA, "value": schema}]
        scene.plane.request(
            "PATCH", f"{CRD}?fieldManager=kubectl", patch, content_type="application/json-patch+json"
        )

    def keeps_unknown_fields():
        trial = {"apiVersion": "gpurdma.io/v1alpha1", "kind": "GpuRdmaCapability", "metadata": {"name": "x"}}
        try:
            return (
                "new"
                in scene.plane.request("POST", f"{REPORTS}?dryRun=All", trial | {"spec": {"new": 1}})["spec"]
            )
        except ApiError as error:
            # The server answers 503 for a moment, while it swaps the schema.
            raise AssertionError(error) from error

    strict = scene.plane.get(CRD)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    status = {**anything, "properties": {"path": {"type": "string"}}}
    use({"type": "object", "properties": {"spec": anything, "status": status}})
    wait_for(keeps_unknown_fields)
    yield
    scene.plane.request("DELETE", REPORTS)
    use(strict)
    wait_for(lambda: not keeps_unknown_fields())


def test_a_malformed_or_newer_report_does_not_stop_the_others(scene, lax_crd):
    scene.add("plain", "more-fields", "new-distance", "new-path", "garbled")
    operator = scene.start_idle()

    publish(scene.plane, "more-fields", nvlink={"domains": [1, 2]})
    publish(scene.plane, "new-distance", distance="C2C")
    publish(
        scene.plane, "garbled", "broken", host=[], findings={"a": 1}, gpusCapable="x y", lastHeartbeatTime=7
    )
    publish(scene.plane, "new-path", path="cxl")
    publish(scene.plane, "plain", "peermem")
    scene.settle(operator)

    assert scene.history.paths("plain") == [None, "dmabuf", "peermem"]
    assert scene.history.paths("more-fields") == [None, "dmabuf"]
    assert our_labels(scene.node("more-fields")).keys() - our_labels(scene.node("new-distance")).keys() == {
        "distance"
    }
    assert scene.history.paths("garbled") == [None, "dmabuf", "none"]
    assert scene.history.paths("new-path") == [None, "dmabuf", None]
    assert "'cxl'" in scene.await_events("new-path", "VerdictWithdrawn", "ReportUnreadable")[1]["message"]


def test_a_report_nested_far_beyond_pythons_default_does_not_stop_the_others(scene):
    scene.add("deep", "other")
    with deeply_nested(scene.plane, "deep"):
        scene.start_idle()

    assert scene.history.paths("other") == [None, "dmabuf"]


def test_it_waits_for_its_crd_and_removes_nothing_meanwhile(scene):
    scene.plane.add_node("a", {"gpurdma.io/path": "dmabuf"})
    publish(scene.plane, "a")
    scene.proxy.rule = lambda request: 404 if request.path.startswith("/apis/gpurdma.io") else None
    operator = scene.start()
    wait_for(lambda: "the CRD gpurdmacapabilities.gpurdma.io is not installed" in operator.get("/readyz")[1])

    scene.proxy.rule = lambda _: None
    operator.await_idle()

    assert scene.history.paths("a") == ["dmabuf", "dmabuf"]
