"""Someone's own ibv_reg_mr fails on GPU memory with "Bad address", and they run the probe."""

import re
import subprocess

import pytest

from gpurdma.diagnosis.findings.bad_address import note_on_own_calls
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Attempts
from tests.lab.cases.causes import AMD, BAD_ADDRESS, CASES, NO_PEERMEM, node
from tests.lab.reports import MOVED, SKIPPED, changed
from tests.lab.tools import ROOT, package

REFUSED = {"peermem": BAD_ADDRESS}
NVIDIAS_CALLS = ["cuMemGetHandleForAddressRange", "ibv_reg_dmabuf_mr(pd, ptr - start", "page size"]
AMDS_CALLS = ["hsa_amd_portable_export_dmabuf", "ibv_reg_dmabuf_mr(pd, offset", "offset that"]


def finding(status, code):
    [found] = [each for each in judge(status).findings if each.code == code]
    return found


@pytest.mark.parametrize(
    ("gpu", "calls", "foreign"),
    [({}, NVIDIAS_CALLS, "hsa_"), (AMD, AMDS_CALLS, "cuMem")],
    ids=["nvidia", "amd"],
)
def test_a_node_with_dmabuf_alone_says_why_and_which_calls_to_make(gpu, calls, foreign):
    status = node(host=NO_PEERMEM, gpu=gpu, pair=REFUSED)
    found = finding(status, "PeermemNotLoaded")
    assert judge(status).healthy
    assert '"Bad address"' in found.message
    assert [call for call in calls if call not in found.fix] == []
    assert foreign not in found.fix


def test_the_calls_are_not_advised_where_they_would_fail_too():
    assert "ibv_reg_dmabuf_mr" not in finding(CASES["neither"][0], "PeermemNotLoaded").fix


def test_a_node_that_passes_through_data_direct_names_its_call():
    status = node(host=NO_PEERMEM, pair={"dmabuf": MOVED.but(mapping="pcie"), **REFUSED})
    assert "mlx5dv_reg_dmabuf_mr" in finding(status, "PeermemNotLoaded").fix


LOADED = {
    "EFA with the wrong module": (
        node(nic={"driver": "efa"}, pair=REFUSED),
        "EFA does not",
        "efa_nv_peermem",
    ),
    "a NIC of another maker": (node(nic={"driver": "bnxt_en"}, pair=REFUSED), "bnxt_en", "maker's"),
    "no client": (node(host={"peer_memory_clients": []}, pair=REFUSED), "no peer-memory client", "DOCA"),
    "the module's forerunner": (
        node(host={"modules": ["nv_peer_mem"]}, pair=REFUSED),
        "built apart",
        "modprobe nvidia-peermem",
    ),
    "a small BAR1": (node(gpu={"bar1_mib": 256}, pair=REFUSED), "256 MiB", "nvidia-smi -q -d MEMORY"),
    "one GPU of several": (node(pair=REFUSED, only=0), "other GPUs", "nvidia-smi -q -d MEMORY"),
    "nothing more to see": (node(pair=REFUSED), "did not claim", "rebuild"),
}


@pytest.mark.parametrize(("status", "cause", "step"), LOADED.values(), ids=LOADED)
def test_a_loaded_module_that_still_refuses_gets_the_cause_that_the_report_shows(status, cause, step):
    found = finding(status, "PeermemRefused")
    assert '"Bad address"' in found.message
    assert cause in found.message
    assert step in found.fix
    assert "cuMemGetHandleForAddressRange" in found.fix
    others = [other for _, other, _ in LOADED.values() if other != cause]
    assert [other for other in others if other in found.message] == []


def test_where_the_probes_own_call_passes_the_callers_memory_is_named():
    note = note_on_own_calls(Machine(node()))
    assert [
        word for word in ("Bad address", "cudaMallocManaged", "gpuDirectRDMACapable") if word not in note
    ] == []
    assert "cuda" not in note_on_own_calls(Machine(node(gpu=AMD)))


def test_a_refusal_of_cumemcreates_memory_alone_is_named():
    status = changed(node(), pair={"vmm": Attempts(dmabuf=MOVED, peermem=BAD_ADDRESS)})
    assert "refuses memory from cuMemCreate" in note_on_own_calls(Machine(status))


def test_a_gpu_that_was_not_tested_still_shows_the_missing_module():
    untested = {"dmabuf": SKIPPED, "peermem": SKIPPED}
    assert "No peer-memory module" in note_on_own_calls(Machine(node(host=NO_PEERMEM, pair=untested)))
    assert note_on_own_calls(Machine(node(pair=untested))) is None


def test_a_finding_is_not_repeated_in_a_note():
    assert note_on_own_calls(Machine(node(host=NO_PEERMEM, pair=REFUSED))) is None


@pytest.mark.downloads
@pytest.mark.pyverbs
def test_the_manuals_examples_compile_against_the_vendors_headers():
    examples = re.findall(r"```c\n(.*?)```", (ROOT / "docs/bad-address.md").read_text(), re.DOTALL)
    headers = [
        package("cuda-cudart-dev_linux-64==13.2.75") / "targets/x86_64-linux/include",
        package("rocr-runtime==6.3.3") / "include",
    ]
    command = [
        "gcc",
        "-fsyntax-only",
        "-Wall",
        "-Wextra",
        "-Werror",
        *(f"-isystem{path}" for path in headers),
    ]
    assert len(examples) == 2
    for example in examples:
        subprocess.run([*command, "-xc", "-"], input=example, text=True, check=True)
