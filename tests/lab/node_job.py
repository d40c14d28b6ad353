"""A job's pod for the guest: one good container, and one for each way to lose GPUDirect."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tests.lab.control_plane import ControlPlane
from tests.lab.image import IMAGE, PAUSE

SECRET = "not-to-be-shown"
_ROOT = {"privileged": True, "runAsUser": 0}
_LOCKING = {"runAsUser": 0, "capabilities": {"add": ["IPC_LOCK"]}}
_ENV = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
"""The guest has one stand-in GPU, so the containers ask for it past the kubelet."""
_CONTAINERS: dict[str, dict[str, Any]] = {
    "good": {"securityContext": _ROOT, "env": [*_ENV, {"name": "TOKEN", "value": SECRET}]},
    "no-device": {"securityContext": _LOCKING, "envFrom": [{"secretRef": {"name": "job"}}]},
    "host-path": {
        "securityContext": _LOCKING,
        "volumeMounts": [{"name": "devices", "mountPath": "/dev/infiniband"}],
        "envFrom": [{"configMapRef": {"name": "job"}}],
    },
    "non-root": {"securityContext": {"privileged": True, "runAsUser": 1000}},
    "no-provider": {
        "securityContext": _ROOT,
        "volumeMounts": [{"name": "empty", "mountPath": "/usr/lib/x86_64-linux-gnu/libibverbs"}],
    },
    "no-shell": {"securityContext": _ROOT, "image": PAUSE, "command": None},
}
_SPEC = {
    "automountServiceAccountToken": False,
    "hostNetwork": True,
    "terminationGracePeriodSeconds": 0,
    "containers": [
        {"name": name, "image": IMAGE, "command": ["sleep", "infinity"], "env": _ENV, **fields}
        for name, fields in _CONTAINERS.items()
    ],
    "volumes": [
        {"name": "devices", "hostPath": {"path": "/dev/infiniband"}},
        {"name": "empty", "emptyDir": {}},
    ],
}
OBJECTS = [
    {"apiVersion": "v1", "kind": kind, "metadata": {"name": "job", "namespace": "default"}, **fields}
    for kind, fields in {
        "Secret": {"stringData": {"NCCL_IB_HCA": SECRET}},
        "ConfigMap": {"data": {"NCCL_IB_DISABLE": "1"}},
        "Pod": {"spec": _SPEC},
    }.items()
]
# The good container once more, in a network of its own, where the RDMA device has no address.
OBJECTS.append(
    {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "no-address", "namespace": "default"},
        "spec": _SPEC
        | {"hostNetwork": False, "containers": [_SPEC["containers"][0] | {"name": "no-address"}]},
    }
)
_PODS = dict.fromkeys(_CONTAINERS, "job") | {"no-address": "no-address"}


def running(plane: ControlPlane) -> bool:
    pods = [plane.get(f"/api/v1/namespaces/default/pods/{name}") for name in set(_PODS.values())]
    states = [each["state"] for pod in pods for each in pod["status"].get("containerStatuses", [])]
    return sum("running" in state for state in states) == len(_PODS)


def explain_each(plane: ControlPlane) -> dict[str, tuple[int, list[str], str]]:
    """For each container: the exit code, the findings' codes and all that was printed."""

    def explain(container: str) -> tuple[int, list[str], str]:
        pod = f"pod/{_PODS[container]}"
        command = [sys.executable, "-m", "gpurdma", "explain", pod, "-c", container, "-o", "json"]
        done = subprocess.run(command, env=os.environ | plane.env, capture_output=True, text=True)
        findings = json.loads(done.stdout)["status"]["findings"] if done.stdout else []
        return done.returncode, [finding["code"] for finding in findings], done.stdout + done.stderr

    with ThreadPoolExecutor(2) as pool:
        return dict(zip(_PODS, pool.map(explain, _PODS), strict=True))
