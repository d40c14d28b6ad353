"""Automatic checks and `verify`, with the real operator and API server and imagined agents."""

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.model.task import FailedCheck
from tests.lab.api import CHECKS, REPORTS
from tests.lab.imagined_agents import ImaginedAgents, baseline_of
from tests.lab.operator_process import OperatorProcess
from tests.lab.publishing import publish
from tests.lab.reports import healthy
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
