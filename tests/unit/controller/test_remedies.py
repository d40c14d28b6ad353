"""Which devices are tainted, what a rule can say, and what the chart grants for it."""

import json

import pytest

from gpurdma.controller.labels.decision import EffectiveVerdict
from gpurdma.controller.labels.devices import FailingDevice
from gpurdma.controller.remediation.condition import problem_for
from gpurdma.controller.remediation.plan import Limits, plan_taints
from gpurdma.controller.remediation.resources import DeviceSelector, Taint, view_slice
from gpurdma.model.slices import version_serving
from tests.lab.dra import DRANET, DRIVER, device, eight_gpus, nic_device, resource_slice
from tests.lab.rendering import render
from tests.lab.sysfs import gpu_address

PCI = gpu_address(2)
GPU = FailingDevice(PCI, "GPU-2")


def taint(node, name, pci=PCI):
    return Taint(DeviceSelector(DRIVER, node, name), pci)


def plan(failing, *slices, existing=(), limit=10, nodes=10):
    """`existing` are the taints whose GPUs have not been shown good."""
    return plan_taints(failing, filter(None, map(view_slice, slices)), existing, Limits(limit, nodes))


def names(planned):
    return sorted(f"{one.node}/{one.selector.device}" for one in planned.taints)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pciBusID": PCI, "uuid": "MIG-1"},
        {"pciAddr": PCI.upper()},
        {"pcieBusID": PCI, "uuid": "MIG-1"},
        {"parentPciAddr": PCI},
        {"uuid": "GPU-2"},
        {f"{DRIVER}/uuid": "GPU-2"},
        {"uuid": "MIG-1", "parentUUID": "GPU-2"},
    ],
)
def test_each_device_of_a_gpu_is_found_by_address_or_uuid_and_counts_once(attributes):
    devices = [device("one", **attributes), device("two", **attributes), device("sound", uuid="GPU-3")]
    planned = plan({"a": [GPU]}, resource_slice("a", devices), resource_slice("b", devices), limit=1)
    assert (names(planned), planned.tainted["GPU"]) == (["a/one", "a/two"], 1)


def test_a_gpu_without_a_uuid_matches_no_device_without_one():
    planned = plan(
        {"a": [FailingDevice(PCI, "")]}, resource_slice("a", [device("bare"), device("b", uuid="")])
    )
    assert (names(planned), planned.unlisted["GPU"]) == ([], 1)


def test_a_node_cannot_taint_through_another_nodes_pool():
    assert names(plan({"a": [GPU], "b": [GPU]}, resource_slice("a", eight_gpus(), pool="b"))) == []


def test_a_taint_outlasts_its_slice_and_follows_its_gpu_to_a_new_number():
    had = [taint("a", "gpu-5")]
    assert names(plan({"a": [GPU]}, existing=had)) == ["a/gpu-5"]
    swapped = [device("gpu-0", pciBusID=PCI), device("gpu-5", pciBusID=gpu_address(7))]
    slices = resource_slice("a", swapped, generation=2), resource_slice("a", eight_gpus())
    assert names(plan({"a": [GPU]}, *slices, existing=had)) == ["a/gpu-0"]


def test_at_the_cap_a_tainted_gpu_keeps_its_place_and_an_unlisted_one_takes_none():
    failing = {node: [GPU] for node in "abcd"}
    slices = [resource_slice(node, eight_gpus()) for node in "bcd"]
    planned = plan(failing, *slices, existing=[taint("d", "gpu-5")], limit=2)
    assert (names(planned), planned.capped["GPU"], planned.unlisted["GPU"]) == (["b/gpu-5", "d/gpu-5"], 1, 1)


def test_a_taint_stays_without_a_verdict_whatever_the_cap():
    had = [taint(node, "gpu-5") for node in "xy"]
    planned = plan({"a": [GPU]}, resource_slice("a", eight_gpus()), existing=had, limit=1, nodes=1)
    assert (names(planned), planned.capped["GPU"]) == (["x/gpu-5", "y/gpu-5"], 1)


@pytest.mark.parametrize(
    ("devices", "tainted"),
    [
        ([device("gpu-0", pciBusID=PCI), device("gpu-5", pciBusID=gpu_address(7))], "a/gpu-0"),
        ([device("gpu-0", uuid="GPU-7"), device("gpu-5", uuid="GPU-2")], "a/gpu-5"),
    ],
    ids=["renumbered", "known by UUID alone"],
)
def test_after_a_reboot_a_taint_is_still_on_its_gpu(devices, tainted):
    assert names(plan({}, resource_slice("a", devices), existing=[taint("a", "gpu-5")])) == [tainted]


def test_one_dead_rail_on_every_node_taints_a_tenth_of_the_nodes():
    failing = {f"n{number:02}": [GPU] for number in range(40)}
    failing["n39"].append(FailingDevice(gpu_address(3), ""))
    slices = [resource_slice(node, eight_gpus()) for node in failing]
    planned = plan(failing, *slices, existing=[taint("n39", "gpu-5")], limit=32, nodes=4)
    assert names(planned) == ["n00/gpu-5", "n01/gpu-5", "n02/gpu-5", "n39/gpu-4", "n39/gpu-5"]
    assert planned.capped["GPU"] == 36


def test_nics_have_as_many_places_as_gpus_and_share_the_cap_on_nodes():
    nics = [FailingDevice(f"0000:{bus}:00.0", kind="NIC") for bus in ("34", "44")]
    failing = {"a": [GPU, *nics], "b": nics[:1]}
    listed = [nic_device(nic.pci, "mlx5_0") for nic in nics]
    slices = [
        resource_slice("a", eight_gpus()),
        *(resource_slice(node, listed, driver=DRANET) for node in "ab"),
    ]
    planned = plan(failing, *slices, limit=1)
    assert (names(planned), planned.capped) == (["a/gpu-5", "a/pci-0000-34-00-0"], {"NIC": 2})
    planned = plan(failing, *slices, nodes=1)
    assert (planned.tainted, planned.capped) == ({"GPU": 1, "NIC": 2}, {"NIC": 1})


def test_a_nics_taint_is_read_back_and_outlasts_its_verdict_and_its_slice():
    had = Taint(DeviceSelector(DRANET, "a", "pci-0000-34-00-0"), "0000:34:00.0", "NIC")
    assert Taint.of_rule(had.rule("resource.k8s.io/v1", [])) == had
    assert plan({}, existing=[had], limit=0).taints == {had}


def test_a_gpus_rule_keeps_its_name_through_an_upgrade():
    assert taint("a", "gpu-5").name == "gpurdma.a.gpu-5.1ae4a580"


@pytest.mark.parametrize("part", ["driver", "pool", "device"])
@pytest.mark.parametrize("empty", ["", None])
def test_a_partial_selector_cannot_be_made_and_is_not_taken_for_ours(part, empty):
    rule = taint("a", "gpu-5").rule("resource.k8s.io/v1", [])
    assert Taint.of_rule(rule) == taint("a", "gpu-5")
    rule["spec"]["deviceSelector"][part] = empty
    assert Taint.of_rule(rule) is None
    with pytest.raises(ValueError, match="more than one device"):
        DeviceSelector(**rule["spec"]["deviceSelector"])


def test_the_longest_names_still_make_distinct_names_of_rules():
    made = {taint(f"{'n' * 149}.{'n' * 100}.{end}", "d" * 63).name for end in "ab"}
    assert len(made) == 2
    assert all(len(name) <= 253 and ".." not in name for name in made)


def test_each_kind_is_asked_for_in_the_most_stable_version_that_has_it():
    def serving(*plurals):
        return {"resources": [{"name": plural} for plural in plurals]}

    both = serving("resourceslices", "devicetaintrules")
    discovery = {"v1": serving("resourceslices"), "v1beta2": both, "v1beta1": None, "v1alpha3": both}
    assert version_serving("resourceslices", discovery) == "resource.k8s.io/v1"
    assert version_serving("devicetaintrules", discovery) == "resource.k8s.io/v1beta2"


def test_a_nodes_own_words_are_no_reason_and_stay_text():
    verdict = EffectiveVerdict("partial", "Made up", "one\ntwo", {"gpurdma.io/healthy": "false"})
    assert problem_for(verdict) == ("True", "Other", "Made up: one\\ntwo")


@pytest.mark.parametrize(
    ("values", "granted"),
    [
        ({}, []),
        ({"deviceTaints": None, "nodeCondition": None}, []),
        ({"deviceTaints": {"enabled": True}}, ["devicetaintrules", "resourceslices"]),
        ({"nodeCondition": {"enabled": True}}, ["nodes/status"]),
        ({"nodeTaint": {"enabled": True}}, []),
    ],
)
def test_rights_are_granted_only_for_what_is_on(values, granted):
    objects = render(values | {"prune": {"hook": "always"}})
    bound = {one["roleRef"]["name"] for (kind, _), one in objects.items() if kind == "ClusterRoleBinding"}
    roles = json.dumps([objects["ClusterRole", name]["rules"] for name in bound])
    assert [one for one in ("devicetaintrules", "resourceslices", "nodes/status") if one in roles] == granted
