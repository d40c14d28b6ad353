"""The chart with all its remedies on and no operator running, and a way to ask what its policies refuse."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.lab import chart
from tests.lab.api import NODES, ApiError
from tests.lab.control_plane import ControlPlane
from tests.lab.dra import DRIVER, RULES, plane_with_taints
from tests.lab.operator_process import ACCOUNT
from tests.lab.waiting import wait_for

STRATEGIC = "application/strategic-merge-patch+json"
LABELS = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "device-taint"}
SELECTOR = {"driver": DRIVER, "pool": "a", "device": "gpu-0"}
TAINT = {"key": "gpurdma.io/failing", "effect": "NoSchedule"}
UNHEALTHY = {"key": "gpurdma.io/unhealthy", "effect": "NoSchedule"}
FOREIGN = {"key": "example.com/reserved", "effect": "PreferNoSchedule"}


@contextmanager
def installed(directory: Path) -> Iterator[ControlPlane]:
    """Give the control plane once both policies are in force."""
    with plane_with_taints(directory) as plane:
        values = {name: {"enabled": True} for name in ("nodeTaint", "deviceTaints", "nodeCondition")}
        chart.install(plane, values | {"operator": {"replicas": 0}})
        token = operator_token(plane)
        plane.add_node("a")
        wait_for(lambda: "Policy" in refusal(plane, token, "POST", RULES, rule(selector={})))
        wait_for(lambda: "Policy" in refusal(plane, token, "PATCH", f"{NODES}/a/status", {"status": None}))
        plane.request("DELETE", NODES)
        yield plane


def operator_token(plane: ControlPlane) -> str:
    return plane.token(chart.NAMESPACE, ACCOUNT)


def rule(selector=SELECTOR, taint=TAINT, labels=LABELS):
    return {
        "metadata": {"name": "rule", "labels": labels},
        "spec": {"deviceSelector": selector, "taint": taint},
    }


def refusal(plane, token, method, path, body=None, **options):
    try:
        plane.request(method, f"{path}?dryRun=All", body, token=token, **options)
    except ApiError as error:
        if error.status != 403:
            raise
        return error.message
    return ""
