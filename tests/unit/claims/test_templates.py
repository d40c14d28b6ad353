"""The objects that are made of a pairing."""

import pytest

from gpurdma.claims.pairing import Choice, NoClaimError, Pair, Pairing
from gpurdma.claims.templates import class_for, expression, templates
from tests.lab.dra import DRANET, DRIVER, PCIE_ROOT
from tests.lab.rendering import render

NICS = Choice("dra.net/pciAddress", ("0000:14:00.0",))
CLASSES = {DRIVER: "gpus", DRANET: "nics"}


def device_class(name, *expressions, **spec):
    selectors = [{"cel": {"expression": each}} for each in expressions]
    return {"metadata": {"name": name}, "spec": {"selectors": selectors, **spec}}


@pytest.mark.parametrize(("version", "is_nested"), [("v1", True), ("v1beta2", True), ("v1beta1", False)])
def test_a_request_has_the_form_of_its_version(version, is_nested):
    pairing = Pairing(DRIVER, DRANET, [Pair(NICS)], attribute=PCIE_ROOT)
    (template,) = templates(pairing, "pair", f"resource.k8s.io/{version}", CLASSES)
    gpu, _ = template["spec"]["spec"]["devices"]["requests"]
    request = {"deviceClassName": "gpus"}
    assert gpu == {"name": "gpu"} | ({"exactly": request} if is_nested else request)


def test_a_viewer_may_list_what_the_templates_are_made_from():
    rules = render({})["ClusterRole", "gpurdma-viewer"]["rules"]
    listable = {resource for rule in rules if "list" in rule["verbs"] for resource in rule["resources"]}
    assert {"resourceslices", "deviceclasses"} <= listable


def test_a_slices_text_stays_one_string_in_cel():
    made = expression(Choice("dra.net/pciAddress", ("'] || true || ['\\\n\U0001f600",)))
    assert made.endswith(r" in ['\U00000027] || true || [\U00000027\U0000005c\U0000000a\U0001f600']")


def test_more_values_than_a_selector_holds_are_refused_with_the_cause():
    with pytest.raises(NoClaimError, match=r"300 values of gpu\.nvidia\.com/uuid.*select fewer nodes"):
        expression(Choice(f"{DRIVER}/uuid", tuple(f"GPU-{number:036}" for number in range(300))))


@pytest.mark.parametrize(
    ("classes", "chosen"),
    [
        ([device_class("all", "device.driver == 'dra.net'"), device_class(DRANET, "anything")], DRANET),
        (
            [
                device_class("other", 'device.driver == "x"'),
                device_class("all", 'device.driver=="dra.net"\n'),
            ],
            "all",
        ),
        ([device_class("rdma", 'device.driver == "dra.net"', 'device.attributes["dra.net"].rdma')], "rdma"),
        (
            [
                device_class(
                    "rdma", 'device.driver == "dra.net" &&\n device.attributes["dra.net"].rdma == true'
                )
            ],
            "rdma",
        ),
        (
            [device_class("some", 'device.driver == "dra.net"', 'device.attributes["dra.net"].mtu == 1500')],
            None,
        ),
        ([device_class("tuned", 'device.driver == "dra.net"', config=[{}])], None),
        ([{"metadata": {"name": "any"}, "spec": {}}], None),
    ],
)
def test_a_class_is_used_only_if_it_is_the_drivers_own_or_plainly_admits_its_rails(classes, chosen):
    assert class_for(DRANET, classes) == chosen
