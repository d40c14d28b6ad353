"""The tested pairs, in the form that each engine and library takes."""

import json
import subprocess

import pytest
import yaml

from gpurdma.cli.library_settings import config_map, pod_env, shell_script
from gpurdma.diagnosis.judge import judge
from gpurdma.model.resource import Capability
from tests.lab.containers import explain, output
from tests.lab.reports import changed, example, failed, healthy
from tests.lab.rig import gpurdma
from tests.lab.saved import saved

NODE = changed(healthy(2, 2), pair={"peermem": failed("register", "EFAULT")})
PORTS = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"
IN_PCI_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
NO_PEERMEM = {"WITH_NVIDIA_PEERMEM": "0"}
MAPS = {
    "vllm": {
        "VLLM_GPU_NIC_PCIE_MAPPING": "0000:13:00.0=0000:13:01.0,0000:23:00.0=0000:23:01.0",
        "VLLM_NIC_SELECTION_VARS": "UCX_NET_DEVICES:1,NVSHMEM_HCA_LIST:1",
        **NO_PEERMEM,
    },
    "sglang": {
        "DISAGGREGATION_IB_DEVICE": '{"0":"mlx5_0,mlx5_1","1":"mlx5_2,mlx5_3"}',
        **IN_PCI_ORDER,
        **NO_PEERMEM,
    },
    "mooncake": {
        "MC_TE_FILTERS": "mlx5_0,mlx5_1,mlx5_2,mlx5_3",
        "MOONCAKE_TOPOLOGY": '{"cuda:0":[["mlx5_0","mlx5_1"],[]],"cuda:1":[["mlx5_2","mlx5_3"],[]],'
        '"cpu:0":[["mlx5_0","mlx5_1","mlx5_2","mlx5_3"],[]]}',
        **IN_PCI_ORDER,
        **NO_PEERMEM,
    },
    "nixl": {"UCX_NET_DEVICES": PORTS},
    "ucx": {"UCX_NET_DEVICES": PORTS},
}


def reports(*statuses):
    return [Capability(metadata={"name": f"gpu-{n}"}, status=judge(each)) for n, each in enumerate(statuses)]


def sourced(script):
    """The variables that a real shell has after the script."""
    done = subprocess.run(
        ["/bin/sh", "-ec", f"{script}\n/usr/bin/env -0"], env={}, capture_output=True, text=True
    )
    assert done.stderr == ""
    variables = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)
    return {name: value for name, value in variables.items() if name not in ("PWD", "SHLVL", "_")}


def exported(library, *statuses):
    return sourced(shell_script(reports(*statuses), library))


@pytest.mark.parametrize("library", MAPS)
def test_each_gets_its_own_map_and_its_switch_for_dmabuf(library):
    assert exported(library, NODE) == MAPS[library]


@pytest.mark.parametrize("library", MAPS)
def test_no_map_goes_to_every_job(library, capsys):
    data = config_map(reports(NODE), library, "settings")["data"]
    assert data == {name: value for name, value in MAPS[library].items() if name in NO_PEERMEM}
    assert "left out the map of NICs in" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("library", "expected"),
    [*((name, MAPS[name]) for name in ("vllm", "sglang", "nixl")), ("mooncake", NO_PEERMEM), ("ucx", {})],
)
def test_one_pod_gets_an_engines_map_and_is_told_its_catch(library, expected, capsys):
    assert {each["name"]: each["value"] for each in pod_env(reports(NODE), library)} == expected
    assert "the map of NICs in" in capsys.readouterr().err


@pytest.mark.parametrize("library", MAPS)
def test_a_pod_that_follows_a_map_draws_no_finding(library):
    node = changed(healthy(4), pair={"peermem": failed("register", "EFAULT")})
    env = exported(library, node)
    arguments = ["--disaggregation-ib-device", env.get("DISAGGREGATION_IB_DEVICE", "")]
    assert explain(output(env), node, args=arguments, known={"named_libraries": (library,)}).findings == []


def test_gpus_that_share_their_rails_are_spread_over_them():
    node = healthy(2)
    crossed = [pair.but(gpu=gpu.pci) for gpu in node.gpus for pair in node.pairs]
    shared = changed(node, gpu={"rails": ["mlx5_0", "mlx5_1"]}).but(pairs=crossed)
    assert exported("vllm", shared)["VLLM_GPU_NIC_PCIE_MAPPING"] == MAPS["vllm"]["VLLM_GPU_NIC_PCIE_MAPPING"]


def test_a_map_holds_only_rails_that_passed_and_counts_gpus_that_were_left_out():
    far = changed(NODE, pair={"distance": "NODE"}, host={"excluded_gpus": ["0000:03:00.0"]})
    far = changed(far, pair={"dmabuf": failed("write", "IBV_WC_LOC_PROT_ERR")}, only=0)
    assert json.loads(exported("sglang", far)["DISAGGREGATION_IB_DEVICE"]) == {
        "1": "mlx5_1",
        "2": "mlx5_2,mlx5_3",
    }


@pytest.mark.parametrize("kind", ["broken", "partial", "unknown"])
def test_a_node_that_is_not_capable_has_no_map(kind):
    assert shell_script(reports(example(kind)), "vllm").startswith("# vllm: no setting helps")


def test_nodes_with_different_maps(capsys):
    done = gpurdma("explain", "-", "--env", "vllm", stdin=saved(healthy(2), healthy(1)))
    assert (done.returncode, done.stdout, "need different settings" in done.stderr) == (2, "", True)
    assert exported("ucx", healthy(2), healthy(1)) == {}
    assert "the nodes differ in it" in capsys.readouterr().err


def test_a_nics_name_stays_text():
    name = "a'b\"$(echo c) `d`{0}: #"
    node = changed(healthy(), gpu={"rails": [name]}, nic={"name": name}, pair={"nic": name})
    assert json.loads(exported("sglang", node)["DISAGGREGATION_IB_DEVICE"]) == {"0": name}
    assert json.loads(exported("mooncake", node)["MOONCAKE_TOPOLOGY"])["cuda:0"] == [[name], []]
    done = gpurdma("explain", "-", "--env", "nixl", "-o", "yaml", stdin=saved(node))
    assert yaml.safe_load(done.stdout) == [{"name": "UCX_NET_DEVICES", "value": f"{name}:1"}]
