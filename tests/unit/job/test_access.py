"""What a pod needs before any library can use a NIC, and whether each fix leads to a pod that has it."""

import pytest

from tests.lab.containers import GPUS, NODE, change, explain, limits, output, patch, rail, summary
from tests.lab.reports import changed

ROCE = changed(NODE, nic={"link_layer": "Ethernet", "gid_index": 3, "subnet": "10.1.0.0/24"})
EFA = changed(NODE, nic={"driver": "efa", "link_layer": "Unknown"})
MULTUS = {"k8s.v1.cni.cncf.io/networks": "rail-0"}
ONE_GPU = limits(gpus=1, rdma=1)
LINK_LOCAL = "fe80:0000:0000:0000:0ac0:ebff:fe00:0001"
IPV4 = "0000:0000:0000:0000:0000:ffff:0a01:0005"


def with_gids(*gids, interface=("lo", "eth0"), address=("127.0.0.1", "10.244.0.9")):
    """A container with the first GPU and its rail, whose table has these GIDs."""
    table = [f"mlx5_0 {index} {gid} RoCE v2" for index, gid in enumerate(gids)]
    return output(
        gpu=GPUS[:1], device=[rail(0)], roce=["mlx5_0"], gid=table, interface=interface, address=address
    )


@pytest.mark.parametrize(
    "inside",
    [
        with_gids(),
        with_gids(f"{LINK_LOCAL} ens1", f"{IPV4} ens1"),
        with_gids(f"{LINK_LOCAL} eth0", f"{IPV4} eth0"),
        with_gids(f"{LINK_LOCAL} net1", interface=["net1"]),
    ],
    ids=[
        "an empty table",
        "the node's GIDs",
        "the node's rail is called eth0 too",
        "no address on its interface",
    ],
)
def test_a_roce_device_without_a_gid_of_the_pods_own(inside):
    explanation = explain(inside, ROCE, annotations=MULTUS, resources=ONE_GPU)
    assert summary(explanation) == "blocked PodLacksRoceAddress"
    assert explanation.findings[0].devices == ["mlx5_0"]


@pytest.mark.parametrize(
    ("gid", "address"),
    [(IPV4, "10.1.0.5"), ("fd00:0000:0000:0000:0000:0000:0000:0005", "fd000000000000000000000000000005")],
)
def test_a_gid_seen_inside_counts_whatever_the_spec_says(gid, address):
    assert summary(explain(with_gids(f"{gid} eth0", address=[address]), ROCE, resources=ONE_GPU)) == "clear"


def test_a_link_local_gid_serves_where_the_node_has_no_other():
    inside = with_gids(f"{LINK_LOCAL} ens1", interface=["ens1"])
    node = changed(ROCE, nic={"subnet": None})
    assert summary(explain(inside, node, pod={"hostNetwork": True}, resources=ONE_GPU)) == "clear"


@pytest.mark.parametrize(
    ("node", "given", "expected"),
    [
        (ROCE, {}, "blocked PodLacksRoceAddress"),
        (ROCE, {"inside": output()}, "blocked PodLacksRoceAddress"),
        (ROCE, {"annotations": {"k8s.v1.cni.cncf.io/network-status": "[{"}}, "blocked PodLacksRoceAddress"),
        (ROCE, {"pod": {"hostNetwork": True}}, "unknown"),
        (ROCE, {"annotations": MULTUS}, "unknown"),
        (ROCE, {"annotations": {"k8s.v1.cni.cncf.io/network-status": "[{}, {}]"}}, "unknown"),
        (ROCE, {"claims": {"nics": [{"driver": "dra.net"}]}}, "unknown"),
        (NODE, {}, "unknown"),
        (EFA, {}, "unknown"),
    ],
)
def test_the_spec_alone_shows_that_a_pod_has_no_network_on_a_roce_rail(node, given, expected):
    assert summary(explain(node=node, resources=ONE_GPU, **given)) == expected


def test_the_fix_for_a_missing_roce_device_brings_an_address_too():
    fix = patch(explain(None, ROCE, resources=limits(gpus=4), offered={"rdma/ib": 63}))
    [container] = fix.pop("containers")
    assert summary(explain(None, ROCE, pod=fix, resources=container["resources"])) == "unknown"
    assert "hostNetwork" not in patch(explain(None, NODE, resources=limits(gpus=4), offered={"rdma/ib": 63}))


def test_a_virtual_function_gets_its_address_from_an_attached_network():
    explanation = explain(None, ROCE, resources=limits(gpus=4), offered={"amd.com/vnic": 4})
    assert "k8s.v1.cni.cncf.io/networks" in explanation.findings[0].fix
    assert "hostNetwork" not in patch(explanation)


@pytest.mark.parametrize(
    "name",
    ["amd.com/nic", "amd.com/vnic", "nvidia.com/resibp24s0", "openshift.io/sriov_a", "nvidia.com/rail_0"],
)
def test_a_nics_resource_is_known_by_many_names(name):
    offered = {name: 4, "nvidia.com/gpu": 4, "amd.com/gpu": 4, "cpu": 8, "acme.io/technical": 1}
    assert change(explain(resources=limits(gpus=4), offered=offered)) == {"resources": {"limits": {name: 4}}}


@pytest.mark.parametrize("drivers", [[], ["dra.net"]])
def test_no_fix_is_to_be_privileged(drivers):
    explanation = explain(resources=limits(gpus=4), placement={"nic_drivers": drivers})
    assert summary(explanation) == "blocked PodLacksRdmaDevice"
    assert "privileged" not in explanation.findings[0].fix
    assert ("resourceClaims" in patch(explanation)) == bool(drivers)


def test_a_gpu_that_is_asked_for_by_its_class_is_no_nic():
    gpus = {"deviceclass.resource.kubernetes.io/gpu.nvidia.com": 2}
    explanation = explain(None, EFA, resources=limits(**gpus))
    assert change(explanation) == {"resources": {"limits": {"vpc.amazonaws.com/efa": 2}}}
    assert (
        summary(explain(resources=limits(**{"deviceclass.resource.kubernetes.io/dra.net": 2}))) == "unknown"
    )


@pytest.mark.parametrize(
    ("devices", "words"), [([], ["RDMA CNI"]), ([rail(3)], ["Topology Manager", "matchAttribute"])]
)
def test_a_pod_is_not_told_to_ask_for_the_resource_that_it_has(devices, words):
    inside = output(gpu=GPUS[:1], device=devices)
    [finding] = explain(inside, resources=ONE_GPU, offered={"rdma/ib": 8}).findings
    assert all(word in finding.fix for word in words)
    assert "limits" not in finding.fix


def test_a_claimed_nic_that_is_far_needs_a_constraint_and_no_resource():
    given = {"claims": {"nic": [{"driver": "dra.net"}]}, "offered": {"rdma/ib": 8}}
    [finding] = explain(output(gpu=GPUS[:1], device=[rail(3)]), **given).findings
    assert ("matchAttribute" in finding.fix, "limits" in finding.fix) == (True, False)


def test_a_pod_with_too_few_nics_is_told_to_ask_for_more():
    given = {"resources": limits(gpus=4, efa=1), "offered": {"vpc.amazonaws.com/efa": 4}}
    explanation = explain(output(device=[rail(0)]), EFA, **given)
    assert change(explanation) == {"resources": {"limits": {"vpc.amazonaws.com/efa": 4}}}


def test_a_device_that_does_not_open_stops_libfabric_on_efa_and_nothing_elsewhere():
    devices = ["/dev/infiniband/uverbs9 no 0000:01:00.0  ibp1s0f0", *map(rail, range(4))]
    mounted = {
        "pod": {"volumes": [{"name": "verbs", "hostPath": {"path": "/dev/infiniband"}}]},
        "volumeMounts": [{"name": "verbs", "mountPath": "/dev/infiniband"}],
    }
    explanation = explain(output(device=devices), EFA, **mounted)
    assert summary(explanation) == "blocked PodCannotOpenDevice"
    assert all(words in explanation.findings[0].message for words in ("hostPath", "/dev/infiniband/uverbs9"))
    elsewhere = explain(output(device=devices), NODE, **mounted)
    assert (elsewhere.answer, [each.severity for each in elsewhere.findings]) == ("clear", ["info"])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "blocked PodLacksGpu"),
        ({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]}, "blocked PodLacksGpu"),
        ({"resources": limits(**{"nvidia.com/mig-1g.10gb": 1})}, "clear"),
        ({"placement": {"seen_gpus": GPUS[:1]}}, "clear"),
    ],
)
def test_a_container_without_a_gpu_is_not_clear(given, expected):
    assert summary(explain(output(gpu=[]), **given)) == expected


def test_the_kernel_says_which_gpus_are_a_privileged_pods_own():
    slow = changed(NODE, nic={"gbps": 100}, only=0)
    answers = [
        explain(output(), slow, resources=limits(gpus=1), placement={"seen_gpus": [gpu]}) for gpu in GPUS[:2]
    ]
    assert [(each.answer, each.gpus) for each in answers] == [("blocked", GPUS[:1]), ("clear", GPUS[1:2])]


def test_a_pod_with_one_gpu_is_advised_for_that_one_alone():
    node = changed(NODE, pair={"distance": "PHB"}, only=0)
    given = {"resources": ONE_GPU, "args": ["vllm", "serve", "--kv-transfer-config", "NixlConnector"]}
    near = explain(output(gpu=GPUS[1:2], device=[rail(1)]), node, **given)
    far = explain(output(gpu=GPUS[:1], device=[rail(0)]), node, **given)
    assert near.to_json()["advice"] == []
    assert (far.advice, far.findings) != ([], [])


def test_the_answer_says_for_which_libraries_it_holds():
    assert list(explain(output()).libraries) == ["nccl"]
