"""Each kind of failure gives its cause, and nothing else. The expected answers are model-labelled."""

import re

import pytest

from gpurdma.diagnosis.findings.catalog import RULES
from gpurdma.diagnosis.judge import judge
from scripts import findings_page
from tests.lab.cases import CASES
from tests.lab.reports import changed, failed, healthy
from tests.lab.tools import ROOT


@pytest.mark.parametrize(("observed", "expected"), CASES.values(), ids=CASES)
def test_the_cause_and_nothing_else(observed, expected):
    status = judge(observed)
    assert " ".join([status.path, *(f"{f.code}:{f.severity[0]}" for f in status.findings)]) == expected
    for finding in status.findings:
        assert "None" not in finding.message
        assert finding.devices or finding.code in (
            "NoGpu",
            "NoRdmaDevice",
            "NodeStarting",
            "VirtualTopology",
            "SysfsStalled",
            "ReportRefused",
        )


def test_every_code_has_a_case():
    covered = {word.partition(":")[0] for _, expected in CASES.values() for word in expected.split()[1:]}
    assert covered == {rule.code for rule in RULES}


def finding(case):
    return judge(CASES[case][0]).findings[0]


def test_eight_gpus_with_one_cause_are_one_finding():
    assert finding("the proprietary module").devices == [gpu.pci for gpu in healthy(8).gpus]
    assert finding("one rail died").devices == ["0000:33:00.0", "mlx5_2"]


def test_what_has_no_known_cause_keeps_its_raw_stage_and_error():
    assert "EIO at register" in finding("an errno of no known cause").message
    assert "IBV_WC_LOC_PROT_ERR at write" in finding("unreadable ACS is not guessed at").message


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("inbox drivers", "cannot load on inbox RDMA drivers"),
        ("an integrated GPU", "Register host memory"),
        ("an EFA whose security group blocks it", "security group"),
        ("an EFA without its peer-memory module", "modprobe efa_nv_peermem"),
        ("an image older than the NIC's driver", "mount the host's provider library"),
    ],
)
def test_the_fix_says_what_to_do(case, words):
    assert words in finding(case).fix


def test_a_fix_that_names_a_flag_names_its_chart_value():
    fixes = [rule.fix for rule in RULES]
    fixes = [fix for fix in fixes if not fix.startswith("A job's pod")]
    values = {"gpu": "gpus", "nic": "nics", "timeout": "timeout", "expect": "expect"}
    values |= {"accept-registration": "acceptRegistration", "ignore-finding": "ignoreFindings"}
    named = [
        (fix, value) for fix in fixes for flag, value in values.items() if re.search(f"--{flag}[ ,.]", fix)
    ]
    assert {value for _, value in named} == set(values.values())
    assert [fix for fix, value in named if f"agent.{value}" not in fix] == []


def test_the_reference_page_is_current():
    assert (ROOT / "docs/findings.md").read_text() == findings_page.page(), "run `make generate`"


@pytest.mark.parametrize("error", [failed("init", "CUDA_ERROR_NO_DEVICE"), failed("load", "LibraryMissing")])
@pytest.mark.parametrize("access", [None, "default"])
def test_the_chart_is_blamed_only_in_its_own_pod(error, access):
    status = changed(healthy(), host={"gpu_access": access}, gpu={"export": error})
    finding = judge(status).findings[0]
    assert ("chart" in finding.message + finding.fix) == bool(access)
