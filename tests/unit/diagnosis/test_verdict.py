import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.model.resource import Status
from tests.lab.reports import MOVED, REGISTERED, SKIPPED, changed, failed, healthy

REFUSED = failed("register", "EINVAL")
HUNG = failed("register", "Timeout")
BLOCKED = failed("write", "IBV_WC_REM_OP_ERR")
ATTEMPTS = {"+": MOVED, "-": REFUSED, "?": HUNG}


def with_results(status, results):
    """Two signs a pair, for dma-buf and peer memory."""
    for index, (dmabuf, peermem) in enumerate(results.split()):
        status = changed(status, pair={"dmabuf": ATTEMPTS[dmabuf], "peermem": ATTEMPTS[peermem]}, only=index)
    return status


@pytest.mark.parametrize(
    ("gpus", "path", "dmabuf", "peermem", "capable"),
    [
        ("++ ++", "dmabuf", True, True, 2),
        ("+- +?", "dmabuf", True, False, 2),
        ("+? ++", "dmabuf", True, None, 2),
        ("++ -+", "peermem", False, True, 2),
        ("++ ?+", "peermem", None, True, 2),
        ("+- -+", "partial", False, False, 2),
        ("++ --", "partial", False, False, 1),
        ("-- --", "none", False, False, 0),
        ("++ ??", "unknown", None, None, 1),
        ("++ -?", "unknown", False, None, 1),
        ("-- ??", "unknown", False, False, 0),
    ],
)
def test_the_path(gpus, path, dmabuf, peermem, capable):
    status = judge(with_results(healthy(2), gpus))
    assert (status.path, status.dmabuf, status.peermem, status.gpus_capable) == (
        path,
        dmabuf,
        peermem,
        capable,
    )
    assert [(c.type, c.status) for c in status.conditions] == [("Ready", str(path != "unknown"))]
    assert status.reason == ("Verified" if path == "dmabuf" else status.findings[0].code)


def test_the_reason_for_unknown_is_what_could_not_be_tested():
    assert judge(with_results(healthy(2), "-- ??")).reason == "ProbeTimeout"
    assert judge(with_results(healthy(3), "++ -- ??")).reason == "RegistrationFailed"


@pytest.mark.parametrize(
    ("distance", "rails", "path"),
    [
        ("PIX", "++ --", "none"),
        ("PXB", "++ ??", "unknown"),
        ("PIX", "+- -+", "none"),
        ("PHB", "++ --", "dmabuf"),
        ("PHB", "-- ??", "unknown"),
        ("PHB", "-- --", "none"),
    ],
)
def test_all_rails_on_a_shared_switch_must_pass_and_else_any(distance, rails, path):
    assert judge(with_results(changed(healthy(1, 2), pair={"distance": distance}), rails)).path == path


NO_QP = failed("connect", "EFAULT")
NO_ANSWER = failed("write", "IBV_WC_RETRY_EXC_ERR")


@pytest.mark.parametrize(
    ("control", "attempt", "accept", "path", "evidence"),
    [
        (NO_QP, REGISTERED, False, "unknown", None),
        (NO_QP, NO_QP, False, "unknown", None),
        (NO_QP, REGISTERED, True, "dmabuf", "registration"),
        (NO_QP, NO_QP, True, "dmabuf", "registration"),
        (failed("open", "EOPNOTSUPP"), REGISTERED, True, "dmabuf", "registration"),
        (NO_QP, BLOCKED, True, "none", None),
        (NO_QP, REFUSED, False, "none", None),
        (NO_ANSWER, REGISTERED, False, "unknown", None),
        (NO_ANSWER, REGISTERED, True, "dmabuf", "registration"),
        (NO_ANSWER, NO_ANSWER, True, "unknown", None),
        (NO_ANSWER, SKIPPED, True, "unknown", None),
        (failed("connect", "SIGSEGV"), REGISTERED, True, "unknown", None),
        (failed("register", "EINVAL"), REFUSED, False, "none", None),
        (MOVED, REGISTERED, True, "unknown", None),
        (MOVED, NO_QP, True, "unknown", None),
        (None, REGISTERED, True, "unknown", None),
    ],
)
def test_when_registration_alone_passes(control, attempt, accept, path, evidence):
    status = changed(healthy(), nic={"control": control}, pair={"dmabuf": attempt, "peermem": attempt})
    status = judge(status.but(accept_registration=accept))
    assert (status.path, status.evidence) == (path, evidence)


def test_evidence_is_the_weakest_and_distance_the_farthest():
    weak = {"dmabuf": REGISTERED, "peermem": REGISTERED, "distance": "PHB"}
    status = judge(
        changed(healthy(3), nic={"control": NO_QP}, pair=weak, only=1).but(accept_registration=True)
    )
    assert (status.path, status.evidence, status.distance) == ("dmabuf", "registration", "PHB")


def test_versions_attributes_and_modules_decide_nothing():
    gpu = {
        "kernel_module": "proprietary",
        "driver": "470.1",
        "dmabuf_supported": False,
        "rdma_supported": False,
    }
    status = judge(changed(healthy(), host={"kernel": "4.18.0", "modules": [], "p2pdma": False}, gpu=gpu))
    assert (status.path, status.peermem, status.findings) == ("dmabuf", True, [])


def test_a_pair_that_is_no_rail_decides_nothing():
    status = changed(with_results(healthy(1, 2), "++ --"), gpu={"rails": ["mlx5_0"]})
    assert (judge(status).path, judge(status).findings) == ("dmabuf", [])
    assert judge(changed(status, gpu={"rails": ["mlx5_1"]})).path == "none"


def test_stored_conclusions_count_for_nothing():
    forged = with_results(healthy(), "--").but(
        path="dmabuf", dmabuf=True, evidence="transfer", gpus_capable=8
    )
    assert judge(forged) == judge(with_results(healthy(), "--").but(gpus=forged.gpus, **times(forged)))


def times(status):
    return {"last_probe_time": status.last_probe_time, "last_heartbeat_time": status.last_heartbeat_time}


@pytest.mark.parametrize("status", [Status(), healthy().but(gpus=None), healthy().but(nics=None, pairs=None)])
def test_absent_observations_are_not_absent_devices(status):
    assert (judge(status).path, judge(status).reason) == ("unknown", "NotProbed")
