"""The remedies go when they are turned off and on uninstall, and device taints need a cluster that has them."""

import contextlib

import pytest

from tests.lab import chart
from tests.lab.api import NODES
from tests.lab.control_plane import ControlPlane
from tests.lab.dra import RULES, SLICES, eight_gpus, plane_with_taints, resource_slice, tainted
from tests.lab.operator_process import OperatorProcess
from tests.lab.publishing import publish
from tests.lab.waiting import wait_for, wait_until_equal

ON = {
    "nodeTaint": {"enabled": True, "after": "0s"},
    "deviceTaints": {"enabled": True},
    "nodeCondition": {"enabled": True},
}
OFF = {name: {"enabled": False} for name in ON}


def test_nothing_outlasts_its_value_or_the_release_but_what_others_made(tmp_path):
    def state():
        return [one["type"] for one in plane.get(f"{NODES}/a")["status"]["conditions"]], tainted(plane)

    def node_taints():
        return [one["key"] for one in plane.get(f"{NODES}/a")["spec"]["taints"]]

    def run_operator(*, remedies):
        def pods():
            return [
                pod for pod in chart.pods_of(plane, "operator") if ("--node-taint" in str(pod)) == remedies
            ]

        return chart.run_locally(plane, wait_for(pods)[0], "--lease-duration=3s")

    @contextlib.contextmanager
    def turned_on():
        chart.install(plane, ON)
        publish(plane, "a", "partial")
        with run_operator(remedies=True):
            wait_until_equal(node_taints, ["theirs", "gpurdma.io/unhealthy"])
            wait_for(lambda: "GpuRdmaProblem" in state()[0] and tainted(plane) == ["a/gpu-7", "b/gpu-1"])
            yield

    with plane_with_taints(tmp_path) as plane:
        plane.add_node("a", taints=[{"key": "theirs", "effect": "NoSchedule"}])
        plane.request("POST", SLICES, resource_slice("a", eight_gpus()))
        theirs = {
            "deviceSelector": {"pool": "b", "device": "gpu-1"},
            "taint": {"key": "xid", "effect": "NoSchedule"},
        }
        plane.request("POST", RULES, {"metadata": {"name": "theirs"}, "spec": theirs})
        untouched = state()

        with turned_on():
            chart.with_hook(plane, "prune-condition", lambda: chart.install(plane, OFF))
            wait_until_equal(state, untouched)
        with run_operator(remedies=False):
            wait_until_equal(node_taints, ["theirs"])
        with turned_on():
            pass
        chart.uninstall(plane)
        assert (state(), node_taints()) == (untouched, ["theirs"])
        wait_until_equal(lambda: chart.leftovers(plane), [])


def test_on_1_33_the_operator_says_what_is_not_served_and_then_takes_what_is(tmp_path):
    flags = ["--runtime-config=resource.k8s.io/v1beta1=true"]
    gates = ["DynamicResourceAllocation", "DRADeviceTaints"]
    with ControlPlane(tmp_path, controllers="", version="1.33.4", gates=gates, api_flags=flags) as plane:
        with pytest.raises(RuntimeError, match="this cluster does not serve DeviceTaintRules"):
            chart.install(plane, ON)
        plane.install_crd()
        plane.add_node("a")
        publish(plane, "a", "partial")
        devices = [{"name": one.pop("name"), "basic": one} for one in eight_gpus()]
        plane.request("POST", SLICES.replace("/v1/", "/v1beta1/"), resource_slice("a", devices))
        with OperatorProcess(plane.kubeconfig, tmp_path / "operator.log", "--device-taints") as operator:
            wait_for(lambda: "does not serve devicetaintrules" in operator.get("/readyz")[1])
            wait_for(lambda: "gpurdma.io/path" in plane.get(f"{NODES}/a")["metadata"]["labels"])

            plane.stop_api_server()
            flags.append("--runtime-config=resource.k8s.io/v1alpha3=true")
            plane.start_api_server()
            wait_until_equal(lambda: tainted(plane), ["a/gpu-7"])
