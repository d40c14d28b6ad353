"""Logs that NCCL and UCX really wrote."""

import pytest

from gpurdma.job.logs.explanation import explain_log
from gpurdma.job.logs.joining import join
from gpurdma.job.logs.reading import read_log
from tests.lab.tools import ROOT

LOGS = {
    "nccl-gpudirect": ("gpudirect", [], []),
    "nccl-host": ("host", ["JobStagesThroughHost"], []),
    "nccl-sends-staged": ("host", ["JobStagesThroughHost"], ["SendsStaged"]),
    "nccl-sockets": ("tcp", ["JobUsesTcp"], ["RdmaTurnedOff"]),
    "nccl-no-network": ("unknown", ["JobConnectionFailed"], ["NoDeviceInPod"]),
    "nccl-retries": ("gpudirect", ["PeerStoppedAnswering"], []),
    "ucx-host-memory": ("unknown", [], []),
    "ucx-timeout": ("unknown", ["PeerStoppedAnswering"], []),
    "ucx-no-auxiliary": ("unknown", ["JobConnectionFailed"], []),
}


def explained(name):
    log = (ROOT / f"tests/data/logs/{name}.log").read_bytes()
    return explain_log(join({None: read_log([log])}), {})


@pytest.mark.parametrize("name", LOGS)
def test_its_transport_its_findings_and_the_causes_that_it_shows(name):
    explanation = explained(name)
    codes = [finding.code for finding in explanation.findings]
    shown = [cause.name for cause in explanation.causes if cause.standing == "holds"]
    assert (explanation.transport, codes, shown) == LOGS[name]


def test_a_transfer_of_host_memory_names_its_nic_and_asks_for_no_variable_that_is_set_already():
    explanation = explained("ucx-host-memory")
    assert [(group.library, group.nics) for group in explanation.groups] == [("ucx", ["right"])]
    (unseen,) = explanation.unseen
    assert unseen.startswith("how GPU memory goes to another node")
