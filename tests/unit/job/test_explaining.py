"""From a pod's spec and the script's output to the answer."""

import pytest

from gpurdma.model.task import FailedCheck
from tests.lab.containers import GPUS, NODE, change, explain, limits, output, rail, summary
from tests.lab.reports import changed, example, failed, healthy

EFA = changed(NODE, nic={"driver": "efa", "link_layer": "Unknown"})
FAR = changed(NODE, pair={"distance": "PHB"})
ONLY_DMABUF = changed(NODE, pair={"peermem": failed("register", "EFAULT")})
ROCE = changed(NODE, nic={"link_layer": "Ethernet", "gid_index": 3})
AMD = changed(NODE, gpu={"vendor": "amd"})
IPC_LOCK = {"capabilities": {"add": ["IPC_LOCK"]}}


GOOD = {
    "a whole node": lambda: explain(output(), resources=limits(gpus=4, rdma=1)),
    "privileged, with one GPU of those that it sees": lambda: explain(
        output({"NCCL_IB_HCA": "=mlx5_2"}), resources=limits(gpus=1), securityContext={"privileged": True}
    ),
    "one GPU with its rail": lambda: explain(output(gpu=GPUS[2:3], device=[rail(2)])),
    "one of two rails": lambda: explain(
        output(gpu=GPUS[:1], device=[rail(0)]), healthy(4, 2), resources=limits(gpus=1)
    ),
    "a virtual function of its rail": lambda: explain(
        output(gpu=GPUS[:1], device=[f"/dev/infiniband/uverbs9 yes 0000:ff:00.2 {NODE.nics[0].pci} mlx5_9"])
    ),
    "EFA with libfabric": lambda: explain(
        output({"FI_PROVIDER": "efa", "NCCL_IB_DISABLE": "1"}, provider=["libefa.so.1"]), EFA
    ),
    "a user with no limit": lambda: explain(
        output(user=["1000"], capabilities=["0"], memlock=["unlimited unlimited"])
    ),
    "a command that raises its limit": lambda: explain(
        output(capabilities=["0"], memlock=["65536 unlimited"]), args=["ulimit -l unlimited; train"]
    ),
    "a GID of the pod's own network": lambda: explain(
        output({"NCCL_IB_GID_INDEX": "7"}), ROCE, annotations={"k8s.v1.cni.cncf.io/networks": "rails"}
    ),
    "advice for old versions": lambda: explain(output(), ROCE, pod={"hostNetwork": True}),
    "optional tuning": lambda: explain(output(), changed(NODE, host={"cpu": "GenuineIntel-6-207"})),
    "a level beyond the advice": lambda: explain(output({"NCCL_NET_GDR_LEVEL": "5"}), FAR),
    "dma-buf off beside peer memory": lambda: explain(output({"NCCL_DMABUF_ENABLE": "0"})),
    "another network plugin": lambda: explain(output({"NCCL_IB_DISABLE": "1", "NCCL_NET": "UCX"})),
    "NICs by prefix": lambda: explain(output({"NCCL_IB_HCA": "mlx5"})),
    "NICs by exclusion": lambda: explain(output({"NCCL_IB_HCA": "^=mlx5_4,mlx5_1:2"})),
    "NICs with ports": lambda: explain(output({"NCCL_IB_HCA": "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"})),
    "a Secret with none of these": lambda: explain(output(), envFrom=[{"secretRef": {"name": "token"}}]),
    "good GPUs of a partial node": lambda: explain(output(gpu=GPUS[2:]), example("partial", 4)),
}


@pytest.mark.parametrize("case", GOOD)
def test_a_good_pod_raises_no_alarm(case):
    explanation = GOOD[case]()
    assert (summary(explanation), explanation.unseen) == ("clear", [])


def test_a_container_without_dev_infiniband():
    inside = output(device=[], capabilities=["0"])
    explanation = explain(inside, pod={"hostNetwork": True}, offered={"rdma/ib": 1000})
    assert summary(explanation) == "blocked PodLacksRdmaDevice PodMemlockTooLow"
    assert (explanation.path, change(explanation)) == ("dmabuf", {"resources": {"limits": {"rdma/ib": 1}}})


def test_ipc_lock_does_nothing_for_a_user_other_than_root():
    security = IPC_LOCK | {"runAsUser": 1000}
    explanation = explain(output(user=["1000"], capabilities=["0"]), securityContext=security)
    assert summary(explanation) == "blocked PodMemlockTooLow"
    assert "8 MiB" in explanation.findings[0].message
    assert "LimitMEMLOCK=infinity" in explanation.findings[0].fix
    assert change(explanation)["securityContext"]["runAsUser"] == 0
    from_outside = explain(securityContext=security, resources=limits(rdma=1))
    assert [(f.code, f.severity) for f in from_outside.findings] == [("PodMemlockTooLow", "info")]


@pytest.mark.parametrize(("limit", "expected"), [(64 << 20, "blocked PodMemlockTooLow"), (65 << 20, "clear")])
def test_the_largest_default_memlock_is_too_low_and_any_higher_one_is_a_choice(limit, expected):
    assert summary(explain(output(capabilities=["0"], memlock=[f"{limit} {limit}"]))) == expected


def test_advice_that_only_an_old_nccl_needs_blocks_no_pod():
    grace = changed(NODE, gpu={"coherent": True}, pair={"distance": "NODE"})
    explanation = explain(output(), grace)
    assert summary(explanation) == "clear"
    assert [(one.versions, one.env) for one in explanation.advice] == [
        ("before 2.27", {"NCCL_NET_GDR_LEVEL": "SYS"})
    ]


def test_ipc_lock_does_nothing_in_a_user_namespace():
    explanation = explain(output(users=["65536"]), pod={"hostUsers": False})
    assert "user namespace" in explanation.findings[0].message


@pytest.mark.parametrize(
    ("facts", "lack"),
    [
        ({"libibverbs": [], "provider": []}, "no libibverbs.so.1 and no mlx5 provider"),
        ({"provider": ["libmlx4-rdmav34.so"]}, "has no mlx5 provider"),
    ],
)
def test_an_image_without_verbs_or_providers(facts, lack):
    explanation = explain(output(**facts))
    assert summary(explanation) == "blocked ImageLacksVerbs"
    assert lack in explanation.findings[0].message
    assert "image" in change(explanation)


def test_a_device_plugin_that_lacks_modules():
    node = changed(NODE, host={"unloaded_modules": ["ib_umad", "rdma_ucm"]})
    assert "waiting for ib_umad and rdma_ucm" in explain(output(device=[]), node).findings[0].fix
    assert [advice.library for advice in explain(output(), node).advice] == ["rdma-shared-device-plugin"]


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (changed(NODE, host={"peer_mapping_override": False}), "PeerMappingOverride=1"),
        (changed(NODE, nic={"driver": "erdma"}), "works only on mlx5"),
        (changed(AMD, nic={"driver": "ionic", "atomics": False}), "remote atomic access"),
    ],
    ids=["IBGDA's driver options", "IBGDA needs mlx5", "ionic refuses atomics"],
)
def test_what_only_one_library_minds_is_advice(node, words):
    explanation = explain(
        output(provider=["libmlx5-rdmav34.so", "liberdma-rdmav34.so", "libionic-rdmav59.so"]), node
    )
    assert summary(explanation) == "clear"
    assert any(words in advice.message for advice in explanation.advice)


def test_the_rail_of_another_gpu_is_not_enough():
    explanation = explain(output(gpu=GPUS[:1], device=[rail(3)]))
    assert (summary(explanation), explanation.findings[0].devices) == (
        "blocked PodLacksRdmaDevice",
        ["mlx5_0"],
    )


def test_the_fix_asks_for_as_many_efas_as_the_gpus_have_rails():
    explanation = explain(None, EFA, resources=limits(gpus=2), offered={"vpc.amazonaws.com/efa": 4})
    assert change(explanation) == {"resources": {"limits": {"vpc.amazonaws.com/efa": 2}}}


@pytest.mark.parametrize(
    ("node", "env", "right"),
    [
        (NODE, {"NCCL_IB_DISABLE": "1"}, "0"),
        (NODE, {"NCCL_NET": "Socket"}, "IB"),
        (NODE, {"NCCL_NET_GDR_LEVEL": "LOC"}, "PXB"),
        (FAR, {"NCCL_NET_GDR_LEVEL": "0"}, "PHB"),
        (FAR, {"NCCL_NET_GDR_LEVEL": "PIX"}, "PHB"),
        (NODE, {"NCCL_IB_HCA": "=mlx5_0"}, "=mlx5_0,mlx5_1,mlx5_2,mlx5_3"),
        (NODE, {"NCCL_IB_HCA": "^mlx5"}, "=mlx5_0,mlx5_1,mlx5_2,mlx5_3"),
        (ONLY_DMABUF, {"NCCL_DMABUF_ENABLE": "0"}, "1"),
        (EFA, {"NCCL_NET_PLUGIN": "none"}, "ofi"),
        (EFA, {"FI_PROVIDER": "^efa"}, "efa"),
        (EFA, {"FI_PROVIDER": "tcp"}, "efa"),
    ],
)
def test_a_variable_that_turns_gpudirect_off_and_its_fix(node, env, right):
    explanation, [name] = explain(output(env), node), env
    assert summary(explanation) == "blocked LibrarySettingConflicts"
    assert change(explanation) == {"env": [{"name": name, "value": right}]}
    assert summary(explain(output({name: right}), node)) == "clear"


def test_a_needed_variable_is_missed_only_from_inside():
    node = changed(AMD, pair={"peermem": failed("register", "EFAULT")})
    assert change(explain(output(), node)) == {"env": [{"name": "NCCL_DMABUF_ENABLE", "value": "1"}]}
    assert summary(explain(output(conf=["NCCL_DMABUF_ENABLE 1"]), node)) == "clear"
    assert summary(explain(output(), node, args=["mpirun -x NCCL_DMABUF_ENABLE=1 train"])) == "unknown"
    assert summary(explain(None, node, resources=limits(rdma=1))) == "unknown"


@pytest.mark.parametrize(
    ("given", "answer"),
    [
        ({"resources": limits(gpus=4)}, "blocked PodLacksRdmaDevice"),
        ({"resources": limits(rdma=0)}, "blocked PodLacksRdmaDevice"),
        ({"claims": {"gpu": [{"driver": "gpu.nvidia.com"}]}}, "blocked PodLacksRdmaDevice"),
        ({"claims": {"nic": [{"driver": "dra.net"}]}}, "unknown"),
        ({"claims": {"unreadable": None}}, "unknown"),
        ({"resources": limits(efa=4)}, "unknown"),
        ({"resources": limits(odd="1k")}, "unknown"),
        ({"securityContext": {"privileged": True}}, "unknown"),
    ],
)
def test_the_spec_alone_can_show_a_lack_and_never_a_pass(given, answer):
    assert summary(explain(**given)) == answer


def test_env_wins_over_env_from_and_a_later_source_over_an_earlier():
    maps = {"off": {"IB_DISABLE": "1"}, "on": {"NCCL_IB_DISABLE": "0"}}
    off, on = {"configMapRef": {"name": "off"}, "prefix": "NCCL_"}, {"configMapRef": {"name": "on"}}

    def value(**container):
        return explain(maps=maps, **container).variables["NCCL_IB_DISABLE"]

    assert (value(envFrom=[on, off]), value(envFrom=[off, on])) == ("1", "0")
    assert value(envFrom=[off], env=[{"name": "NCCL_IB_DISABLE", "value": "0"}]) == "0"


@pytest.mark.parametrize(
    ("kind", "gpus", "answer"),
    [
        ("broken", GPUS, "blocked"),
        ("unknown", GPUS, "unknown"),
        ("partial", GPUS, "blocked"),
        ("partial", GPUS[:1], "blocked"),
        ("partial", [], "unknown"),
    ],
)
def test_a_good_pod_on_a_node_that_is_not(kind, gpus, answer):
    explanation = explain(output(gpu=gpus), example(kind, 4), resources=limits(gpus=len(gpus) or 1))
    assert summary(explanation) == answer
    assert explanation.findings[0].code == example(kind, 4).reason


def test_output_that_is_cut_short_is_no_missing_library():
    explanation = explain(output().partition("libibverbs")[0], securityContext={"privileged": True})
    assert summary(explanation) == "unknown"


WRONG_BYTES = changed(NODE, pair={"dmabuf": failed("compare", "Mismatch")}, only=0)
SLOW_PORT = changed(NODE, nic={"gbps": 100}, only=0)
BLAMED = NODE.but(failed_check=FailedCheck(check="nightly", mode="reach", code="RailUnreachable"))


@pytest.mark.parametrize(
    ("node", "seen", "asked", "answer", "codes"),
    [
        (WRONG_BYTES, GPUS, 4, "blocked", ["DataCorrupted"]),
        (WRONG_BYTES, GPUS[:1], 1, "blocked", ["DataCorrupted"]),
        (WRONG_BYTES, GPUS[1:], 3, "unknown", ["DataCorrupted"]),
        (SLOW_PORT, GPUS, 4, "blocked", ["SlowRail"]),
        (SLOW_PORT, GPUS, 1, "unknown", ["SlowRail"]),
        (SLOW_PORT, GPUS[1:], 3, "clear", []),
        (BLAMED, GPUS[1:], 3, "blocked", ["FailedCheck"]),
    ],
)
def test_a_good_pod_on_a_capable_node_that_has_a_fault(node, seen, asked, answer, codes):
    inside = output({"NCCL_DMABUF_ENABLE": "0"}, gpu=seen)
    explanation = explain(inside, node, resources=limits(gpus=asked))
    assert (explanation.answer, [finding.code for finding in explanation.findings]) == (answer, codes)
    assert (explanation.healthy, bool(explanation.unseen)) == (False, answer == "unknown")


def test_a_fault_blocks_a_pod_on_a_node_without_a_verdict():
    node = changed(example("unknown", 4), nic={"gbps": 100}, only=0)
    explanation = explain(output(), node, resources=limits(gpus=4))
    assert (explanation.path, explanation.answer) == ("unknown", "blocked")
