"""A pod is judged for the libraries that it is seen to use, and for its own GPUs."""

import json

import pytest

from tests.lab.containers import GPUS, NODE, change, explain, limits, output, rail, summary
from tests.lab.reports import changed, failed

BLOCKED = "blocked LibrarySettingConflicts"
ONLY_DMABUF = changed(NODE, pair={"peermem": failed("register", "EFAULT")})
ONLY_PEERMEM = changed(NODE, pair={"dmabuf": failed("write", "IBV_WC_REM_OP_ERR")})
EFA = changed(NODE, nic={"driver": "efa", "link_layer": "Unknown"})
AMD = changed(NODE, gpu={"vendor": "amd"})
AMD_DMABUF = changed(ONLY_DMABUF, gpu={"vendor": "amd"})
PARTITIONED = changed(NODE, nic={"pkey_index": 1})

VLLM = ["vllm", "serve", "--kv-transfer-config", '{"kv_connector":"NixlConnector"}']
SGLANG = ["python3", "-m", "sglang.launch_server", "--disaggregation-mode", "prefill"]
FLAG = "--disaggregation-ib-device"
RAILS = "mlx5_0,mlx5_1,mlx5_2,mlx5_3"
PORTS = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"
PAIRS = [f"{gpu}={nic.pci}" for gpu, nic in zip(GPUS, NODE.nics, strict=True)]


def named(*libraries):
    return {"named_libraries": libraries}


def severities(explanation):
    return [finding.severity for finding in explanation.findings if finding.code == "LibrarySettingConflicts"]


USES = {
    "nothing shows": ({}, "nccl"),
    "on AMD": ({"node": AMD}, "rccl"),
    "on EFA": ({"node": EFA}, "nccl libfabric aws-ofi-nccl"),
    "NCCL's plugin for UCX": ({"env": {"NCCL_NET": "UCX"}}, "nccl ucx"),
    "UCX's variables": ({"env": {"UCX_TLS": "all"}}, "nccl"),
    "MPI under NCCL": ({"mapped": ["libnccl.so.2", "libucp.so.0", "libfabric.so.1"]}, "nccl"),
    "the same in a log": ({"known": {"logged_libraries": ("nccl", "ucx")}}, "nccl"),
    "UCX alone": ({"mapped": ["libucp.so.0"]}, "ucx"),
    "what PyTorch links": ({"mapped": ["libnccl.so.2", "libnvshmem_host.so.3"]}, "nccl"),
    "NVSHMEM at work": ({"mapped": ["nvshmem_transport_ibrc.so.3"]}, "nvshmem"),
    "a lone engine": ({"command": ["vllm", "serve"]}, "nccl vllm"),
    "vLLM with NIXL": ({"command": VLLM}, "ucx nixl vllm"),
    "the same over two nodes": ({"command": [*VLLM, "--nnodes=2"]}, "nccl ucx nixl vllm"),
    "NIXL on libfabric": ({"command": [*VLLM, '{"backends":["LIBFABRIC"]}']}, "nixl libfabric vllm"),
    "NIXL, loaded": ({"mapped": ["libnccl.so.2", "libnixl.so"]}, "ucx nixl"),
    "SGLang's default": ({"command": SGLANG}, "mooncake sglang"),
    "SGLang with NIXL": ({"command": [*SGLANG, "--disaggregation-transfer-backend=nixl"]}, "ucx nixl sglang"),
    "DeepEP": ({"command": ["sh", "-c", "serve --moe-a2a-backend deepep"]}, "nvshmem"),
    "Mooncake's variables": ({"env": {"MC_GID_INDEX": "3"}}, "nccl mooncake"),
    "Mooncake's log": ({"known": {"logged_libraries": ("mooncake",)}}, "mooncake"),
    "an image": ({"image": "example.com/nixl-bench:1"}, "nccl ucx nixl"),
    "named": ({"command": ["torchrun"], "known": named("nixl")}, "ucx nixl"),
    "a named engine": ({"known": named("sglang")}, "mooncake sglang"),
}


@pytest.mark.parametrize(("given", "expected"), USES.values(), ids=USES)
def test_the_libraries_that_a_pod_is_judged_for(given, expected):
    fields = dict(given)
    inside = output(fields.pop("env", {}), mapped=fields.pop("mapped", []))
    assert " ".join(explain(inside, **fields).libraries) == expected


def test_the_reason_quotes_only_the_word_that_shows_it():
    command = ["sh", "-c", "launch --api-key hunter2 --disaggregation-mode decode"]
    assert explain(output(), command=command).libraries == {
        "mooncake": "its command has --disaggregation-mode decode"
    }


STOPPED = [
    ("ucx", NODE, "UCX_TLS", "tcp,cuda_copy", "all", "uses TCP"),
    ("ucx", NODE, "UCX_TLS", "rc", "all", "lacks cuda_copy"),
    ("ucx", NODE, "UCX_TLS", "^cuda", "all", "lacks cuda_copy"),
    ("ucx", NODE, "UCX_TLS", "ud,cuda", "all", "no RDMA transport"),
    ("ucx", EFA, "UCX_TLS", "rc,cuda", "all", "no RDMA transport"),
    ("ucx", AMD, "UCX_TLS", "rc,cuda", "all", "lacks rocm_copy"),
    ("ucx", NODE, "UCX_NET_DEVICES", "eth0", PORTS, "uses TCP"),
    ("ucx", NODE, "UCX_NET_DEVICES", "mlx5_9:1", PORTS, "selects none"),
    ("ucx", NODE, "UCX_NET_DEVICES", "mlx5_0:1", PORTS, f"leaves GPU {GPUS[1]}"),
    ("ucx", NODE, "UCX_NET_DEVICES", "^mlx5_[2-3]", PORTS, f"leaves GPU {GPUS[2]}"),
    ("ucx", NODE, "UCX_IB_GPU_DIRECT_RDMA", "No", "try", "off"),
    ("ucx", NODE, "UCX_IB_GPU_DIRECT_RDMA", "false", "try", "fails to start"),
    ("ucx", ONLY_DMABUF, "UCX_CUDA_COPY_DMABUF", "n", "try", "dma-buf off"),
    ("ucx", ONLY_PEERMEM, "UCX_CUDA_COPY_DMABUF", "try", "no", "prefers dma-buf"),
    ("ucx", AMD_DMABUF, "UCX_ROCM_COPY_DMABUF", "0", "y", "dma-buf off"),
    ("mooncake", ONLY_DMABUF, "WITH_NVIDIA_PEERMEM", "1", "0", "Bad address"),
    ("mooncake", ONLY_DMABUF, "WITH_NVIDIA_PEERMEM", "n", "0", "Bad address"),
    ("mooncake", ONLY_PEERMEM, "WITH_NVIDIA_PEERMEM", "False", "1", "use dma-buf"),
    ("mooncake", AMD_DMABUF, "MOONCAKE_DISABLE_HIP_DMABUF", "false", "0", "dma-buf off"),
    ("mooncake", NODE, "MC_TE_FILTERS", "mlx5", RAILS, "uses TCP"),
    ("mooncake", PARTITIONED, "MC_PKEY_INDEX", "0", "1", "partition key"),
    ("nvshmem", NODE, "NVSHMEM_REMOTE_TRANSPORT", "none", "ibrc", "no transport"),
    ("nvshmem", NODE, "NVSHMEM_HCA_LIST", "mlx5", PORTS, "selects none"),
    ("nvshmem", NODE, "NVSHMEM_HCA_LIST", "^mlx5_1:1", PORTS, f"leaves GPU {GPUS[1]}"),
    ("nvshmem", NODE, "NVSHMEM_HCA_PE_MAPPING", "mlx5_0:1:4", PORTS, "without a rail"),
    ("nvshmem", ONLY_DMABUF, "NVSHMEM_IB_DISABLE_DMABUF", "off", "0", "dma-buf off"),
    ("libfabric", NODE, "FI_PROVIDER", "efa", "verbs", "verbs provider"),
    ("libfabric", NODE, "FI_HMEM", "system;ze", "cuda", "GPU memory"),
    ("libfabric", NODE, "FI_HMEM_DISABLE_P2P", "On", "0", "GPUDirect off"),
    ("libfabric", ONLY_DMABUF, "FI_HMEM_CUDA_USE_DMABUF", "false", "1", "dma-buf off"),
    ("libfabric", ONLY_DMABUF, "FI_VERBS_USE_DMABUF", "0", "1", "dma-buf off"),
]


@pytest.mark.parametrize(("library", "node", "name", "value", "right", "words"), STOPPED)
def test_a_setting_that_stops_a_library_in_use_and_its_fix(library, node, name, value, right, words):
    explanation = explain(output({name: value}), node, known=named(library))
    assert (summary(explanation), words in explanation.findings[0].message) == (BLOCKED, True)
    assert change(explanation) == {"env": [{"name": name, "value": right}]}
    assert severities(explain(output({name: right}), node, known=named(library))) == []


@pytest.mark.parametrize(
    ("library", "node", "env"),
    [
        ("ucx", NODE, {"UCX_TLS": "dc,cuda_copy,cuda_ipc", "UCX_NET_DEVICES": f"eth0,mlx5_9:1,{PORTS}"}),
        ("ucx", NODE, {"UCX_TLS": "^tcp,cuda_ipc", "UCX_CUDA_COPY_DMABUF": "no"}),
        ("ucx", EFA, {"UCX_TLS": "srd,cuda"}),
        ("ucx", ONLY_PEERMEM, {"UCX_CUDA_COPY_DMABUF": "N"}),
        ("mooncake", ONLY_DMABUF, {"WITH_NVIDIA_PEERMEM": " OFF", "MC_TE_FILTERS": RAILS.replace(",", ", ")}),
        ("nvshmem", NODE, {"NVSHMEM_REMOTE_TRANSPORT": "none", "NVSHMEM_IB_ENABLE_IBGDA": "true"}),
        ("nvshmem", EFA, {"NVSHMEM_REMOTE_TRANSPORT": "Libfabric", "NVSHMEM_LIBFABRIC_PROVIDER": "efa"}),
        ("libfabric", NODE, {"FI_PROVIDER": "verbs;ofi_rxm", "FI_HMEM_DISABLE_P2P": "y"}),
        ("libfabric", EFA, {"FI_PROVIDER": "^efa;ofi_rxd,tcp"}),
    ],
)
def test_a_good_setting_draws_no_word(library, node, env):
    assert severities(explain(output(env), node, known=named(library))) == []


@pytest.mark.parametrize(
    ("library", "env", "words"),
    [
        ("ucx", {"UCX_NET_DEVICES": RAILS}, "UCX 1.21"),
        ("ucx", {"UCX_NET_DEVICES": "mlx5_[0-3]:1"}, "UCX 1.22"),
        ("ucx", {"UCX_TLS": "rc_verbs,tcp,cuda_copy"}, "no auxiliary transport"),
        ("ucx", {"UCX_IB_PCI_RELAXED_ORDERING": "off"}, "relaxed"),
        ("mooncake", {"MOONCAKE_PROTOCOL": "tcp"}, "TCP"),
        ("mooncake", {"MC_IB_PCI_RELAXED_ORDERING": "true"}, "relaxed"),
    ],
)
def test_what_only_slows_a_library_or_needs_a_new_one_is_a_warning(library, env, words):
    explanation = explain(output(env), known=named(library))
    assert (explanation.answer, severities(explanation)) == ("clear", ["warning"])
    assert words in explanation.findings[0].message


def test_what_would_stop_a_library_that_is_not_seen_in_use_is_a_warning():
    pinned = output({"UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0", "NCCL_IB_HCA": "mlx5"})
    training = explain(pinned, command=["torchrun"])
    assert (training.answer, severities(training)) == ("clear", ["warning"])
    for words in ("UCX_TLS=tcp", "UCX_NET_DEVICES=eth0", "TCP", "only if the job uses UCX"):
        assert words in training.findings[0].message
    assert summary(explain(pinned, command=VLLM)) == BLOCKED
    serving = explain(output({"NCCL_IB_DISABLE": "1"}), command=VLLM)
    assert (serving.answer, severities(serving)) == ("clear", ["warning"])


@pytest.mark.parametrize("value", ["1", "0", ""])
def test_mooncake_is_forced_to_tcp_by_any_value(value):
    explanation = explain(output({"MC_FORCE_TCP": value}))
    assert (summary(explanation), explanation.findings[0].fix[:19]) == (BLOCKED, "Remove MC_FORCE_TCP")


def test_sglang_is_told_that_mooncake_will_fail_where_only_dmabuf_works():
    explanation = explain(output(), ONLY_DMABUF, command=SGLANG)
    assert (summary(explanation), "Bad address" in explanation.findings[0].message) == (BLOCKED, True)
    assert change(explanation) == {"env": [{"name": "WITH_NVIDIA_PEERMEM", "value": "0"}]}
    by_script = explain(output(), ONLY_DMABUF, image="lmsysorg/sglang", command=["/start.sh"])
    assert (by_script.answer, severities(by_script)) == ("clear", ["warning"])
    alone = explain(output(), ONLY_DMABUF, image="lmsysorg/sglang", command=SGLANG[:3])
    assert severities(alone) == []


def test_advice_is_for_the_pods_own_libraries_unless_nothing_shows_them():
    def advised(**fields):
        return [each.library for each in explain(output(), ONLY_DMABUF, **fields).advice]

    assert (advised(), advised(command=["torchrun"])) == (["mooncake"], [])


def test_a_pod_with_one_gpu_is_advised_about_that_gpu_alone():
    node = changed(NODE, pair={"distance": "SYS"})
    node = changed(node, pair={"distance": "PIX"}, only=3)
    node = node.but(nics=[*node.nics, NODE.nics[0].but(name="mlx5_8", pci="0000:f0:00.0", gbps=25)])
    devices = [*map(rail, range(4)), "/dev/infiniband/uverbs8 yes 0000:f0:00.0  mlx5_8"]
    near = explain(output(gpu=GPUS[3:], device=devices), node, command=["torchrun"])
    assert (near.answer, [each.env for each in near.advice]) == ("clear", [{"NCCL_IB_HCA": "=mlx5_3"}])
    wrong = explain(output({"UCX_NET_DEVICES": "mlx5_0:1"}, gpu=GPUS[3:]), node, command=VLLM)
    assert change(wrong) == {"env": [{"name": "UCX_NET_DEVICES", "value": "mlx5_3:1"}]}


def test_a_virtual_function_is_known_by_its_own_name():
    function = [f"/dev/infiniband/uverbs9 yes 0000:ff:00.2 {NODE.nics[0].pci} mlx5_9"]
    hosts = explain(output({"UCX_NET_DEVICES": "mlx5_0:1"}, gpu=GPUS[:1], device=function), command=VLLM)
    assert change(hosts) == {"env": [{"name": "UCX_NET_DEVICES", "value": "mlx5_9:1"}]}


WHOLE_UCX = ["libuct.so.0", "libuct_ib.so.0", "libuct_cuda.so.0"]


@pytest.mark.parametrize(
    ("facts", "lack"),
    [
        ({"installed": WHOLE_UCX}, None),
        ({"installed": ["libuct.so.0", "libuct_cuda.so.0"]}, "no InfiniBand transport"),
        ({"installed": WHOLE_UCX[:2]}, "libuct_cuda"),
        ({"installed": WHOLE_UCX, "mapped": ["libuct_cuda.so.0"]}, "no InfiniBand transport"),
        ({"installed": ["libuct.so.0"], "mapped": ["libuct-1a2b.so.0"]}, None),
        ({"installed": ["libuct.so.0"], "mapped": WHOLE_UCX}, None),
        ({}, None),
    ],
)
def test_a_ucx_that_was_built_without_verbs_or_cuda(facts, lack):
    findings = explain(output(**facts), command=VLLM).findings
    assert [lack in finding.message for finding in findings] == ([True] if lack else [])
    assert explain(output(**facts), command=["torchrun"], known=named("nccl")).findings == []


@pytest.mark.parametrize(
    ("file", "expected"), [("libfabric.so.1.21.1", ["warning"]), ("libfabric.so.1.24.0", [])]
)
def test_a_libfabric_that_is_too_old_for_nccl_on_efa(file, expected):
    assert severities(explain(output(installed=[file]), EFA)) == expected
    assert severities(explain(output({"FI_EFA_SET_CUDA_SYNC_MEMOPS": "0"}, installed=[file]), EFA)) == []


BY_INDEX = json.dumps({str(index): f"mlx5_{index}" for index in range(4)})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([FLAG, RAILS], None),
        ([FLAG, BY_INDEX], None),
        ([FLAG, "/etc/nics.json"], None),
        ([FLAG, "$(NICS)"], None),
        ([f"{FLAG}={RAILS},mlx5_9"], "names mlx5_9, which the container does not have"),
        ([FLAG, "mlx5_0"], "without a rail"),
        ([FLAG, BY_INDEX.replace('"0"', '"x"')], "no JSON map"),
        ([FLAG, '{0: "mlx5_0"}'], "no JSON map"),
        (
            [FLAG, json.dumps({"0": "mlx5_1", "1": "mlx5_0", "2": "mlx5_2", "3": "mlx5_3"})],
            f"{GPUS[0]}, {GPUS[1]}",
        ),
        ([f"sglang serve \\\n {FLAG} '{BY_INDEX}'; echo done"], None),
        ([f"sglang serve {FLAG} \\\n mlx5_7; echo done"], "names mlx5_7, which"),
        ([f"sglang serve {FLAG} 'mlx5_7"], None),
    ],
)
def test_sglangs_list_of_nics(arguments, words):
    findings = explain(output(), command=SGLANG, args=arguments).findings
    assert [(each.severity, words in each.message) for each in findings] == (
        [("error", True)] if words else []
    )


@pytest.mark.parametrize(
    ("pairs", "selection", "words"),
    [
        (PAIRS, "UCX_NET_DEVICES:1", None),
        ([pair.replace("0000:", "").upper() for pair in PAIRS], "UCX_NET_DEVICES:1", None),
        (PAIRS, "", "is set without VLLM_NIC_SELECTION_VARS"),
        (PAIRS[1:], "UCX_NET_DEVICES:1", f"lacks GPU {GPUS[0]}"),
        ([*PAIRS, f"{GPUS[2]}={NODE.nics[0].pci}"], "UCX_NET_DEVICES:1", f"gives GPU {GPUS[2]} a NIC"),
        (["0=mlx5_0"], "UCX_NET_DEVICES:1", "no list of GPU=NIC"),
    ],
)
def test_vllms_map(pairs, selection, words):
    env = {"VLLM_GPU_NIC_PCIE_MAPPING": ",".join(pairs), "VLLM_NIC_SELECTION_VARS": selection}
    findings = explain(output(env), command=VLLM, resources=limits(gpus=4)).findings
    assert [words in finding.message for finding in findings] == ([True] if words else [])


ROCE = changed(NODE, nic={"link_layer": "Ethernet", "gid_index": 3, "subnet": "10.1.0.0/24"})
LOCAL = "fe80:0000:0000:0000:0000:0000:0000:0001"
ROUTED = "0000:0000:0000:0000:0000:ffff:0a01:0005"
TABLE = [
    f"0 {LOCAL} net1 IB/RoCE v1",
    f"1 {LOCAL} net1 RoCE v2",
    f"2 {ROUTED} net1 IB/RoCE v1",
    f"3 {ROUTED} net1 RoCE v2",
]


def with_gids(env, **fields):
    nics = RAILS.split(",")
    gids = [f"{nic} {entry}" for nic in nics for entry in TABLE]
    return explain(output(env, roce=nics, gid=gids, interface=["net1"], address=["10.1.0.5"]), ROCE, **fields)


@pytest.mark.parametrize(
    ("library", "name", "value", "expected"),
    [
        ("nccl", "NCCL_IB_GID_INDEX", "3", []),
        # Mooncake reads this variable too, and in decimal.
        ("nccl", "NCCL_IB_GID_INDEX", "0x3", ["warning", "only if the job uses Mooncake"]),
        ("nccl", "NCCL_IB_GID_INDEX", "-1", []),
        ("nccl", "NCCL_IB_GID_INDEX", "7", ["error", "empty"]),
        ("nccl", "NCCL_IB_GID_INDEX", "1", ["error", "link-local"]),
        ("nccl", "NCCL_IB_GID_INDEX", "auto", ["error", "link-local"]),
        ("nccl", "NCCL_IB_GID_INDEX", "2", ["warning", "RoCE v1"]),
        ("nccl", "UCX_IB_GID_INDEX", "7", ["warning", "only if the job uses UCX"]),
        ("ucx", "UCX_IB_GID_INDEX", "auto", []),
        ("ucx", "UCX_IB_GID_INDEX", "7", ["error", "empty"]),
        ("mooncake", "NCCL_IB_GID_INDEX", "1", ["error", "link-local"]),
        ("mooncake", "MC_GID_INDEX", "300", []),
        ("nvshmem", "NVSHMEM_IB_GID_INDEX", "0", ["error", "link-local"]),
    ],
)
def test_a_pinned_gid_index_is_held_against_the_pods_own_gids(library, name, value, expected):
    findings = with_gids({name: value}, known=named(library)).findings
    assert [(each.code, each.severity, expected[1] in each.message) for each in findings] == (
        [("PodLacksRoceAddress", expected[0], True)] if expected else []
    )


def test_the_fix_pins_an_index_only_on_the_hosts_network():
    wrong = {"NCCL_IB_GID_INDEX": "1"}
    assert change(with_gids(wrong))["env"][0]["value"] == "-1"
    assert change(with_gids(wrong, pod={"hostNetwork": True}))["env"][0]["value"] == "3"


@pytest.mark.parametrize(
    ("index", "answer", "found"), [("1", "blocked", 1), ("5", "unknown", 1), ("3", "unknown", 0)]
)
def test_from_outside_an_index_is_held_against_the_probes(index, answer, found):
    env = [{"name": "NCCL_IB_GID_INDEX", "value": index}]
    explanation = explain(None, ROCE, pod={"hostNetwork": True}, env=env, resources=limits(gpus=4, rdma=1))
    assert (explanation.answer, len(explanation.findings)) == (answer, found)
