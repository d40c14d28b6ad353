import pytest

from gpurdma.model.validity import WITHDRAWALS, grounds_of, state_of, why_withdrawn

CHANGING = {"nvidia.com/gpu.deploy.client": "paused-for-driver-upgrade"}


def node(uid="node", boot="boot", labels=None):
    return state_of({"metadata": {"uid": uid, "labels": labels}, "status": {"nodeInfo": {"bootID": boot}}})


def report(reason="Verified", boot="boot", kind="Node"):
    metadata = {"ownerReferences": [{"kind": kind, "uid": "node"}]}
    return grounds_of({"metadata": metadata, "status": {"reason": reason, "host": {"bootID": boot}}})


@pytest.mark.parametrize(
    ("grounds", "state", "reason"),
    [
        (report(), node(), None),
        (report(), None, None),
        (report(boot=None), node(), None),
        (report(), node(boot=""), None),
        (report(kind="ConfigMap"), node(uid="another"), None),
        (report(), node(uid="another", labels=CHANGING), "NoReport"),
        (report(), node(boot="next", labels=CHANGING), "DriverChanging"),
        (report("DriverChanging"), node(boot="next"), "DriverChanging"),
        (report("Stale"), node(boot="next"), "Rebooted"),
        (report("Stale"), node(), "Stale"),
        *((report(reason), None, reason) for reason in WITHDRAWALS),
    ],
)
def test_why_a_verdict_is_withdrawn(grounds, state, reason):
    assert why_withdrawn(grounds, state) == reason
