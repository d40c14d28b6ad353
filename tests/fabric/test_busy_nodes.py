"""Four real agents whose GPUs are busy and the real operator find faults, while nobody runs a command.

Errors earn a node one check in ten minutes. So each test troubles another node, and no flow leads into a broken NIC.
"""

import json
from contextlib import contextmanager

import pytest

from tests.lab import guest_fabric as faults
from tests.lab.api import CHECKS
from tests.lab.guest_fabric import PATIENCE, blame, marks
from tests.lab.guest_job import GuestJob
from tests.lab.label_history import LabelHistory
from tests.lab.waiting import wait_for, wait_until_equal

pytestmark = [pytest.mark.fabric, pytest.mark.timeout(1500)]

GAVE_UP = "IBV_WC_RETRY_EXC_ERR"


@pytest.fixture(scope="module", autouse=True)
def first_checks(fabric):
    """Have the check after the boot find node-3 on a fabric of its own, and give what came of it. Then join the two."""
    with fabric.broken(faults.on_another_fabric("n3r0"), faults.on_another_fabric("n3r1")):
        fabric.occupy_gpus()
        contexts = fabric.gpu_contexts()
        with unhealthy_only(fabric):
            fabric.start_operator("--link-checks")
            # A node that has failed among strangers gets a second check at once.
            await_check(fabric, "node-3", "Doubt")
            reports = fabric.await_rest()
        checks = fabric.plane.get(CHECKS)["items"]
    yield checks, reports
    assert fabric.gpu_contexts() == contexts > 0


@contextmanager
def unhealthy_only(fabric, *expected):
    """Require that these nodes, and no other, are labelled as not healthy at some time, however briefly."""
    with LabelHistory(fabric.plane) as history:
        yield
        fabric.await_rest()
        for node in fabric.nics:
            await_healthy(fabric, node)
        seen = {node: [labels.get("healthy") for labels in history.labels(node)] for node in fabric.nics}
    assert [node for node, values in seen.items() if "false" in values] == list(expected), seen


@contextmanager
def traffic(fabric, breaking=None):
    """Run a job round both rails. Only its flow out of the NIC `breaking` may fail, and that one must."""
    flows = fabric.flows(not_into=breaking)
    with GuestJob(fabric.guest, flows) as job:
        yield
    assert job.errors == {flow: GAVE_UP for flow in flows if flow.startswith(f"{breaking}:")}
    assert breaking or job.fewest_transfers > 0


def await_check(fabric, node, reason):
    """Wait until the operator has made a check of a node for this reason, and that check has released it."""

    def served():
        last = fabric.reports()[node].get("spec", {}).get("lastCheck", {})
        return reason in [one["reason"] for one in last.get("served", [])]

    wait_for(served, f"a check of {node} for the reason {reason}", PATIENCE, interval=0.5)


def await_healthy(fabric, node):
    wait_until_equal(lambda: fabric.labels(node).get("healthy"), "true", PATIENCE, interval=0.5)


def await_fault(fabric, node, code):
    """Wait until a node has this fault and is labelled as not healthy, and give the fault's devices."""

    def named():
        status = fabric.reports()[node]["status"]
        labels = fabric.labels(node)
        assert (labels.get("healthy"), labels.get("fault")) == ("false", status.get("fault")), labels
        return next((one for one in status["findings"] if one["code"] == code and one.get("fault")), None)

    return wait_for(named, f"{code} on {node}", PATIENCE, interval=0.5)["devices"]


def verify(fabric, node):
    """Require that `verify` passes, and that the node's report is healthy by the time it ends."""
    done = fabric.gpurdma("verify", node, "--timeout=15m", "-o", "json")
    assert done.returncode == 0, done
    assert [(one["result"], one["links"]) for one in json.loads(done.stdout)] == [("healthy", "passed")]
    assert fabric.reports()[node]["status"]["healthy"] is True


def assert_history_tells(fabric, node, *story):
    """Require entries in this order, each given as its kind, its device and a part of its message."""
    entries = json.loads(fabric.gpurdma("history", node, "-o", "json").stdout)["items"]
    unread = iter(entries)
    for kind, device, words in story:
        told = (
            (one["kind"], one.get("device")) == (kind, device) and words in one["message"] for one in unread
        )
        assert any(told), (kind, entries)


def test_two_fabrics_that_were_never_joined_mark_nobody(first_checks):
    checks, reports = first_checks
    # Had a person named these nodes, the same result would have marked one.
    latest = max(checks, key=lambda check: check["status"]["completionTime"])
    assert blame(latest["status"]) == [("PeerUnreachable", ["node-3"], ["n3r0", "n3r1"])]
    assert marks(reports) == {}
    not_joined = [
        node
        for node, report in reports.items()
        if "NotJoined" in [finding["code"] for finding in report["status"].get("findings", [])]
    ]
    assert not_joined == ["node-3"]


def test_a_job_that_is_killed_marks_nobody_and_the_check_harms_no_other_job(fabric):
    with unhealthy_only(fabric), traffic(fabric):
        with GuestJob(fabric.guest, ["n0r0:n1r0"]) as killed:
            killed.kill_receivers()
            await_check(fabric, "node-0", "Errors")
        assert killed.errors == {"n0r0:n1r0": GAVE_UP}
        reports = fabric.await_rest()
    assert marks(reports) == {}
    assert fabric.have_all_rails_passed()
    assert_history_tells(
        fabric, "node-0", ("TransportErrors", "n0r0", "retry_exceeded_err"), ("Check", None, "passed")
    )


def test_a_black_hole_is_named_and_its_mark_goes_by_itself(fabric):
    with unhealthy_only(fabric, "node-1"):
        with traffic(fabric, breaking="n1r1"), fabric.broken(faults.black_hole("n1r1")):
            assert await_fault(fabric, "node-1", "FailedCheck") == ["n1r1"]
            assert marks(fabric.await_rest()) == {"node-1": ("PeerUnreachable", ["n1r1"], True)}
        # The interval also caps the ten minutes that a marked node waits for its next check.
        fabric.start_operator("--link-checks", "--link-check-interval=10s")
        await_healthy(fabric, "node-1")
        fabric.start_operator("--link-checks")
    # The partners' own transfers to that NIC ran out of retries, and no job's did.
    for node in ("node-2", "node-3"):
        history = fabric.reports()[node]["status"]["history"]
        assert not [entry for entry in history if "retry_exceeded_err" in entry["message"]]
    assert_history_tells(
        fabric,
        "node-1",
        ("TransportErrors", "n1r1", "retry_exceeded_err"),
        ("Check", "n1r1", "failed"),
        ("FaultBegan", "n1r1", "PeerUnreachable"),
        ("Check", None, "passed"),
        ("FaultEnded", None, "FailedCheck"),
    )


def test_a_small_switch_mtu_is_named_and_verify_lifts_its_mark(fabric):
    with unhealthy_only(fabric, "node-2"):
        with traffic(fabric, breaking="n2r0"), fabric.broken(faults.small_mtu("n2r0")):
            assert await_fault(fabric, "node-2", "FailedCheck") == ["n2r0"]
            assert marks(fabric.await_rest()) == {"node-2": ("MtuMismatch", ["n2r0"], True)}
        verify(fabric, "node-2")
    assert_history_tells(
        fabric,
        "node-2",
        ("TransportErrors", "n2r0", "retry_exceeded_err"),
        ("FaultBegan", "n2r0", "MtuMismatch"),
        ("FaultEnded", None, "FailedCheck"),
    )


def test_a_flapping_link_is_named_and_verify_ends_the_fault(fabric):
    with unhealthy_only(fabric, "node-3"):
        wait_for(lambda: not fabric.reports()["node-3"]["status"]["host"].get("starting"), timeout=PATIENCE)
        for _ in range(3):
            with fabric.broken(faults.unplugged("n3r0")):
                fabric.guest.run("sleep 1.5")
            fabric.guest.run("sleep 1.5")
        # A look that falls into a drop may raise RailPortDown too.
        assert await_fault(fabric, "node-3", "LinkFlapping") == ["n3r0"]
        verify(fabric, "node-3")
    assert_history_tells(
        fabric,
        "node-3",
        ("LinkDown", "n3r0", "went down"),
        ("FaultBegan", "n3r0", "LinkFlapping"),
        ("Cleared", None, "after a test"),
        ("FaultEnded", None, "LinkFlapping"),
    )
