"""NCCL's variables are read as NCCL reads them."""

import pytest

from tests.lab.cases.nccl_settings import CASES, Case, foretold, judged
from tests.lab.containers import GPUS, NODE, change, explain, limits, output, summary
from tests.lab.reports import changed

BLOCKED = "blocked LibrarySettingConflicts"


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_rules_foretell_what_nccl_was_seen_to_decide_and_their_fix_mends_it(case):
    assert foretold(case) == case.outcome
    if case.outcome != "gpudirect":
        mended = {each["name"]: each["value"] for each in change(judged(case))["env"]}
        assert foretold(Case(case.layout, case.env | mended, "gpudirect")) == "gpudirect"


def test_pxb_on_grace_turns_gpudirect_off_as_in_nccl_2_29_and_later():
    assert foretold(Case("Grace", {"NCCL_NET_GDR_LEVEL": "PXB"}, "host")) == "host"


def test_a_bare_colon_selects_no_port_as_before_nccl_2_30_7():
    assert foretold(Case("PIX", {"NCCL_IB_HCA": "mlx5_1:"}, "tcp")) == "tcp"


def test_a_level_is_not_held_against_distances_that_a_file_replaces():
    far = changed(NODE, pair={"distance": "SYS"})
    own = {"NCCL_TOPO_FILE": "/etc/topology.xml"}
    assert summary(explain(output(own | {"NCCL_NET_GDR_LEVEL": "PIX"}), far)) == "clear"
    assert summary(explain(output(own | {"NCCL_NET_GDR_LEVEL": "LOC"}), far)) == BLOCKED


def test_a_far_gpu_sends_through_its_peers_only_in_a_pod_that_has_them():
    node = changed(NODE, gpu={"nvlink": True}, pair={"distance": "SYS"})
    node = changed(node, pair={"distance": "PIX"}, only=3)
    assert summary(explain(output(), node)) == "clear"
    alone = explain(output(gpu=GPUS[:1]), node, resources=limits(gpus=1))
    assert change(alone) == {"env": [{"name": "NCCL_NET_GDR_LEVEL", "value": "SYS"}]}


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"NCCL_NET": "Acme"}, "unless a plugin has that name"),
        ({"NCCL_IB_PCI_RELAXED_ORDERING": "0"}, "relaxed PCIe ordering"),
        ({"NCCL_IB_HCA": "=mlx5_0", "NCCL_NET_GDR_LEVEL": "SYS"}, "without a rail"),
    ],
)
def test_what_only_slows_or_may_be_right_is_a_warning(env, words):
    explanation = explain(output(env))
    [finding] = explanation.findings
    assert (explanation.answer, finding.severity, words in finding.message) == ("clear", "warning", True)


def test_rccl_reads_them_alike_and_is_named():
    explanation = explain(output({"NCCL_IB_DISABLE": "0x1"}), changed(NODE, gpu={"vendor": "amd"}))
    assert (list(explanation.libraries), summary(explanation)) == (["rccl"], BLOCKED)
    assert "RCCL uses TCP" in explanation.findings[0].message
