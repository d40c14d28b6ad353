"""Automatic checks and `verify`, with the real operator and API server and imagined agents."""

import json
from datetime import timedelta

import pytest

from gpurdma.check.origins import AUTOMATIC
from gpurdma.diagnosis.judge import judge
from gpurdma.model.base import format_time, now
from gpurdma.model.check import Check, CheckSpec
from gpurdma.model.task import FailedCheck
from tests.lab.api import CHECKS, REPORTS
from tests.lab.imagined_agents import ImaginedAgents, baseline_of
from tests.lab.imagined_fabric import Fabric
from tests.lab.operator_process import OperatorProcess
from tests.lab.publishing import publish
from tests.lab.reports import changed, healthy
from tests.lab.rig import gpurdma
from tests.lab.waiting import wait_for, wait_until_equal

NAMES = [f"gpu-{number}" for number in range(5)]
SOUND = healthy(1).but(baseline=baseline_of(healthy(1)))


class JudgingAgents(ImaginedAgents):
    """They also serve `verify`'s request to clear, and then judge their nodes with any mark that is left."""

    def _see(self, report):
        super()._see(report)
        node = report["metadata"]["name"]
        spec = report.get("spec", {})
        if self._is_new(node, "clearRequest", spec.get("clearRequest")):
            mark = FailedCheck.model_validate(spec["failedCheck"]) if "failedCheck" in spec else None
            status = judge(SOUND.but(failed_check=mark, observed_clear_request=spec["clearRequest"]["id"]))
            self._writers.submit(self._write, node, status.to_json())


@pytest.fixture
def agents(cluster):
    """Five nodes with one rail each."""
    for name in NAMES:
        cluster.add_node(name)
        publish(cluster, name, SOUND)
    with JudgingAgents(cluster, NAMES) as running:
        yield running


def specs(cluster, field):
    found = {one["metadata"]["name"]: one.get("spec", {}).get(field) for one in cluster.get(REPORTS)["items"]}
    return {name: value for name, value in found.items() if value}


def phases(cluster):
    stored = cluster.get(f"{CHECKS}?labelSelector=gpurdma.io/automatic=true")["items"]
    return sorted(check.get("status", {}).get("phase", "") for check in stored)


def test_a_node_that_asks_is_marked_on_sure_ground_and_cleared_after_its_repair(
    cluster, agents, operator_kubeconfig, tmp_path
):
    agents.fabric.apart = lambda *pair: "gpu-4" in pair
    for name in NAMES:
        agents.ask(name, "Boot")
    with OperatorProcess(operator_kubeconfig, tmp_path / "first.log", "--link-checks") as operator:
        # The node on its own fails, and then once more with partners of its own.
        wait_until_equal(lambda: phases(cluster), ["Failed", "Failed"])
        assert (specs(cluster, "failedCheck"), specs(cluster, "check")) == ({}, {})
        assert operator.samples("gpurdma_check_failure_timestamp_seconds") == {}
        assert "CheckFailed" not in operator.output()
        assert "auto-" not in gpurdma("status", env=cluster.env).stdout

    # Whom a single rail has passed with is all that this operator has to go by.
    agents.fabric.faults["gpu-2", "mlx5_0"] = "small MTU"
    with OperatorProcess(operator_kubeconfig, tmp_path / "second.log", "--link-checks") as operator:
        agents.ask("gpu-2")
        wait_until_equal(lambda: phases(cluster), ["Failed"] * 3)
        marks = specs(cluster, "failedCheck")
        assert {name: (mark["code"], mark["devices"]) for name, mark in marks.items()} == {
            "gpu-2": ("MtuMismatch", ["mlx5_0"])
        }
        wait_for(lambda: "found MtuMismatch" in operator.output(), "an Event")
        agents.fabric.faults.clear()
        agents.ask("gpu-2", "RailUp")
        wait_until_equal(lambda: specs(cluster, "failedCheck"), {})
    assert "Traceback" not in operator.output()


def test_a_rail_that_never_passed_is_marked_and_one_on_a_fabric_of_two_nodes_is_not(
    cluster, operator_kubeconfig, tmp_path
):
    names = [f"gpu-{number}" for number in range(8)]
    for name in names:
        cluster.add_node(name)
        publish(cluster, name, healthy(2).but(baseline=baseline_of(healthy(2))))
    small_fabric = {(name, "mlx5_1"): "another switch" for name in ("gpu-1", "gpu-5")}
    fabric = Fabric({("gpu-3", "mlx5_1"): "black hole"}, cabled_to=small_fabric)
    with ImaginedAgents(cluster, names, fabric) as agents:
        for name in names:
            agents.ask(name, "Boot")
        with OperatorProcess(operator_kubeconfig, tmp_path / "log", "--link-checks") as operator:
            wait_for(lambda: specs(cluster, "failedCheck") and not specs(cluster, "check"), "a mark")
    assert {name: mark["devices"] for name, mark in specs(cluster, "failedCheck").items()} == {
        "gpu-3": ["mlx5_1"]
    }
    assert {"places": ["1.0"], "nodes": ["gpu-5"]} in specs(cluster, "lastCheck")["gpu-1"]["partners"]
    assert "Traceback" not in operator.output()


def test_automatic_checks_that_pass_are_deleted_soon_and_few_failed_ones_are_kept(
    cluster, operator_kubeconfig, tmp_path
):
    for number, phase in enumerate(["Failed"] * 34 + ["Passed", "Incomplete"]):
        metadata = {"name": f"auto-{number:02}", "labels": AUTOMATIC}
        cluster.request("POST", CHECKS, Check(metadata=metadata, spec=CheckSpec(node_names=NAMES)).to_json())
        status = {"phase": phase, "completionTime": format_time(now() - timedelta(minutes=40 - number))}
        cluster.request("PATCH", f"{CHECKS}/auto-{number:02}/status", {"status": status})
    with OperatorProcess(operator_kubeconfig, tmp_path / "log"):
        wait_until_equal(lambda: phases(cluster), ["Failed"] * 32)
        assert cluster.get(CHECKS)["items"][0]["metadata"]["name"] == "auto-02"


def test_verify_lifts_a_mark_and_a_lasting_fault_only_on_a_pass(
    cluster, agents, operator_kubeconfig, tmp_path
):
    def verify(*arguments):
        done = gpurdma("verify", *arguments, "-o", "json", env=cluster.env)
        (result,) = json.loads(done.stdout)
        return done.returncode, result["result"], " ".join(result["notes"])

    def mark(node):
        blame = {"check": "rack", "mode": "bandwidth", "trafficClass": 106, "code": "LowBandwidth"}
        cluster.request("PATCH", f"{REPORTS}/{node}", {"spec": {"failedCheck": blame}})

    with OperatorProcess(operator_kubeconfig, tmp_path / "log") as operator:
        mark("gpu-0")
        agents.fabric.faults["gpu-0", "mlx5_0"] = "shaped"
        code, result, notes = verify("gpu-0")
        assert (code, result, "LowBandwidth" in notes) == (1, "unhealthy", True)
        assert (list(specs(cluster, "failedCheck")), specs(cluster, "clearRequest")) == (["gpu-0"], {})

        agents.fabric.faults.clear()
        publish(cluster, "gpu-0", changed(SOUND, pair={"wrong_bytes": ["dmabuf", "peermem"]}))
        assert verify("gpu-0") == (0, "healthy", "")
        assert specs(cluster, "failedCheck") == {}

        mark("gpu-0")
        for name in NAMES[1:]:
            publish(cluster, name, changed(SOUND, gpu={"busy": True}))
        code, result, notes = verify("gpu-0")
        assert (code, result, "No partner is idle" in notes, "mark stays" in notes) == (
            3,
            "untested",
            True,
            True,
        )
    assert "Traceback" not in operator.output()

    for name in NAMES[1:]:
        cluster.request("PATCH", f"{REPORTS}/{name}", {"spec": {"paused": True}})
    code, result, notes = verify("gpu-0")
    assert (code, "It has no partner" in notes) == (3, True)
    assert verify("gpu-0", "--force") == (0, "healthy", "Lifted without a test.")
    assert specs(cluster, "clearRequest")["gpu-0"]["force"]
    for arguments, words in (
        (["gpu-9"], "no node named gpu-9"),
        (["-l", "rack=r1"], "no node matches rack=r1"),
    ):
        done = gpurdma("verify", *arguments, env=cluster.env)
        assert (done.returncode, words in done.stderr) == (2, True)
