"""Which DaemonSet a node falls to, and with what settings."""

import itertools

import pytest

from gpurdma.kube.placement import runs_on
from gpurdma.model.labels import driver_is_changing
from tests.lab.rendering import agent_pods, helm_template, render

pytestmark = pytest.mark.downloads

GPU_OPERATOR = "--api-versions=nvidia.com/v1/ClusterPolicy"
NVIDIA = {"nvidia.com/gpu.present": "true"}
AMD = {"feature.node.kubernetes.io/amd-gpu": "true"}
AMD_VF = {"feature.node.kubernetes.io/amd-vgpu": "true"}
CLIENT = "nvidia.com/gpu.deploy.client"


def pool(name, key="pool", **settings):
    return {"name": name, "nodeLabel": {"key": key, "values": [name]}} | settings


def pools_on(pods, labels):
    node = {"metadata": {"name": "a", "labels": {"kubernetes.io/os": "linux"} | labels}}
    return [name for name, spec in pods.items() if runs_on(spec, node)]


@pytest.fixture(scope="module")
def without_values():
    return agent_pods(render({}, GPU_OPERATOR))


@pytest.mark.parametrize(
    ("labels", "pools"),
    [
        (NVIDIA, [""]),
        (AMD, ["amd-auto"]),
        (AMD_VF, ["amd-auto"]),
        (AMD | AMD_VF, ["amd-auto"]),
        (NVIDIA | AMD, [""]),
        (NVIDIA | AMD_VF, [""]),
        ({}, []),
        (NVIDIA | {"nvidia.com/gpu.deploy.sandbox-validator": "true"}, []),
    ],
)
def test_beside_the_gpu_operator_only_nvidia_container_nodes_get_its_runtime(without_values, labels, pools):
    assert pools_on(without_values, labels) == pools
    classes = {name: spec.get("runtimeClassName") for name, spec in without_values.items()}
    assert classes == {"": "nvidia", "amd-auto": None}


def test_the_client_label_is_not_asked_of_amd_nodes():
    pods = agent_pods(render({"agent": {"nodeSelector": {CLIENT: "true", "rack": "1"}}}, GPU_OPERATOR))
    assert pods[""]["nodeSelector"][CLIENT] == "true"
    assert [pools_on(pods, AMD | {"rack": rack}) for rack in "12"] == [["amd-auto"], []]


def test_fargate_gets_no_agent_and_other_kinds_of_eks_node_do():
    pods = agent_pods(render({}))
    kinds = ("fargate", "auto", "hybrid")
    assert [pools_on(pods, {"eks.amazonaws.com/compute-type": kind}) for kind in kinds] == [[], [""], [""]]


@pytest.mark.parametrize(
    ("label", "value", "changing"),
    [
        (CLIENT, "true", False),
        (CLIENT, "paused-for-driver-upgrade", True),
        ("nvidia.com/gpu.deploy.dra-validator", "true", False),
        ("nvidia.com/gpu.deploy.dra-validator", "paused-for-driver-upgrade", True),
        # What a driver upgrade leaves on a node that never had the validator.
        ("nvidia.com/gpu.deploy.dra-validator", "", False),
        ("nvidia.com/gpu-driver-upgrade-state", "pod-restart-required", True),
        ("nvidia.com/gpu-driver-upgrade-state", "upgrade-done", False),
        ("network.nvidia.com/operator.mofed.wait", "false", False),
        ("network.nvidia.com/operator.mofed.wait", "true", True),
    ],
)
def test_the_agent_leaves_exactly_while_a_driver_changes(without_values, label, value, changing):
    assert driver_is_changing({label: value}) == changing
    assert pools_on(without_values, NVIDIA | {label: value}) == ([] if changing else [""])


def test_the_agent_is_gone_before_any_gpu_operator_restarts_its_driver(without_values):
    states = ("upgrade-required", "pod-restart-required", "validation-required", "upgrade-failed")
    label = "nvidia.com/gpu-driver-upgrade-state"
    assert [pools_on(without_values, NVIDIA | {label: state}) for state in states] == [[""], [], [""], [""]]


def test_whatever_a_nodes_labels_the_first_match_wins_and_no_other():
    pools = [pool("h100"), {"name": "racked", "nodeLabel": {"key": "rack"}}, pool("cpu", gpuAccess="default")]
    pods = agent_pods(render({"agent": {"pools": pools}}, GPU_OPERATOR))
    named = [{}, {"pool": "h100"}, {"pool": "cpu"}, {"pool": "other"}]
    for name, rack, gpus in itertools.product(
        named, [{}, {"rack": ""}], [{}, NVIDIA, AMD, AMD_VF, NVIDIA | AMD]
    ):
        matches = {
            "h100": name == {"pool": "h100"},
            "racked": rack,
            "cpu": name == {"pool": "cpu"},
            "amd-auto": gpus in (AMD, AMD_VF),
            "": gpus,
        }
        assert pools_on(pods, name | rack | gpus) == [one for one, holds in matches.items() if holds][:1]


def test_a_pools_value_replaces_the_agents_whole_and_the_rest_is_inherited():
    digest = f"sha256:{'0' * 64}"
    own = {
        "nics": [],
        "expect": {"gpus": 4},
        "acceptRegistration": False,
        "tolerations": [{"key": "amd.com/gpu", "operator": "Exists"}],
        "gpuAccess": "default",
        "image": {"tag": "rocm"},
    }
    agent = {"gpuAccess": "nri", "nics": ["mlx5"], "expect": {"gbps": 400}, "acceptRegistration": True}
    agent["pools"] = [pool("mi300", **own), pool("h100")]
    pods = agent_pods(render({"agent": agent, "image": {"tag": "1", "digest": digest}}))

    assert pods["h100"]["containers"] == pods[""]["containers"]
    ours, theirs = pods["mi300"]["containers"][0], pods[""]["containers"][0]
    assert {*ours["args"]} - {*theirs["args"]} == {"--gpu-access=default", "--expect=gpus=4"}
    assert {*theirs["args"]} - {*ours["args"]} == {
        "--gpu-access=nri",
        "--expect=gbps=400",
        "--nic=mlx5",
        "--accept-registration",
    }
    assert (ours["image"], theirs["image"]) == ("localhost/gpurdma:rocm", f"localhost/gpurdma:1@{digest}")
    unhealthy = {"key": "gpurdma.io/unhealthy", "operator": "Exists", "effect": "NoSchedule"}
    assert pods["mi300"]["tolerations"] == [*own["tolerations"], unhealthy]


def test_pools_share_a_claim_template_where_they_share_a_device_class():
    pools = [pool("same"), pool("other", deviceClassName="gpu.example.com")]
    objects = render({"agent": {"gpuAccess": "dra", "pools": pools}})

    def device_class(pod):
        claim = objects["ResourceClaimTemplate", pod["resourceClaims"][0]["resourceClaimTemplateName"]]
        return claim["spec"]["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"]

    found = [device_class(agent_pods(objects)[name]) for name in ("", "same", "other")]
    assert found == ["gpu.nvidia.com", "gpu.nvidia.com", "gpu.example.com"]
    assert sum(kind == "ResourceClaimTemplate" for kind, _ in objects) == 2


def test_names_that_yaml_would_read_as_other_things_stay_text():
    objects = render({"agent": {"pools": [pool("4090"), pool("no"), pool("1e3")]}}, program="helm3")
    for name in ("4090", "no", "1e3"):
        spec = objects["DaemonSet", f"gpurdma-agent-{name}"]["spec"]
        assert spec["selector"]["matchLabels"].items() <= spec["template"]["metadata"]["labels"].items()
        assert spec["selector"]["matchLabels"]["gpurdma.io/pool"] == name
        assert pools_on(agent_pods(objects), {"pool": name}) == [name]


@pytest.mark.parametrize("program", ["helm3", "helm"])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        (pool("a"), 'agent.pools[1].name: "a" is already the name of agent.pools[0]'),
        (pool("amd-auto"), "agent.pools[1].name"),
        (pool("H100"), "/agent/pools/1/name"),
        ({"name": "b"}, "'/agent/pools/1': missing property 'nodeLabel'"),
        ({"name": "b", "nodeLabel": {}}, "'/agent/pools/1/nodeLabel': missing property 'key'"),
        ({"name": "b", "nodeLabel": {"key": "pool=b"}}, "/agent/pools/1/nodeLabel/key"),
        ({"name": "b", "nodeLabel": {"key": "pool", "values": []}}, "/agent/pools/1/nodeLabel/values"),
        (pool("b", nic=["mlx5"]), "'/agent/pools/1': additional properties 'nic'"),
        (pool("b", expect={"gpu": 8}), "'/agent/pools/1/expect': additional properties 'gpu'"),
        (pool("b", heartbeatInterval="1h"), "three times agent.pools[1].heartbeatInterval"),
        (pool("b", gpuAccess="dra"), "agent.pools[1].gpuAccess: dra needs Kubernetes 1.34"),
    ],
)
def test_a_wrong_pool_is_refused_with_its_path(second, message, program):
    values = {"agent": {"pools": [pool("a"), second]}}
    done = helm_template(values, "--kube-version=1.33.4", program=program)
    assert done.returncode != 0
    assert message in done.stderr
