"""Pods for the guest that have its stand-in GPU open: a Job whose rank really sends by RDMA, and one without verbs."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpurdma.model.base import format_time, now
from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.guest import RDMA_DEVICE
from tests.lab.image import IMAGE, PAUSE
from tests.lab.node import NODE, Cluster
from tests.lab.proxy import Proxy, Request
from tests.lab.publishing import publish
from tests.lab.reports import changed, healthy
from tests.lab.rig import gpurdma
from tests.lab.users import OPEN_THE_GPU, build_rank
from tests.lab.waiting import wait_for

JOB = "llama"
OTHER_NODE = "elsewhere"
_OTHER_ADDRESS = "192.0.2.2"
_PODS = "/api/v1/namespaces/default/pods"
_JOBS = "/apis/batch/v1/namespaces/default/jobs"


def _pod(name: str, container: dict[str, Any], **spec: Any) -> dict[str, Any]:
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    return {
        "metadata": {"labels": {"training": name}},
        "spec": {
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "restartPolicy": "Never",
            "containers": [{"name": name, "env": env, **container}],
            **spec,
        },
    }


def submit(cluster: Cluster) -> None:
    folder = cluster.guest.shared / "training"
    folder.mkdir()
    build_rank(folder)
    rank = {
        "image": IMAGE,
        # After a failure it hangs, as a real job does until its watchdog ends it.
        "command": ["sh", "-c", f"{OPEN_THE_GPU}; PEER={_OTHER_ADDRESS} /training/rank; exec sleep infinity"],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "volumeMounts": [{"name": "training", "mountPath": "/training"}],
    }
    volumes = [{"name": "training", "hostPath": {"path": str(folder)}}]
    apart = {"labelSelector": {"matchLabels": {"training": "rank"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    # A Job that gives neither count is done after one pod, and could not be given a second.
    job = {
        "parallelism": 1,
        "template": _pod("rank", rank, hostNetwork=True, volumes=volumes, affinity=affinity),
    }
    cluster.plane.request("POST", _JOBS, {"metadata": {"name": JOB}, "spec": job})
    sleeper = ["/busybox", "sh", "-c", f"{OPEN_THE_GPU}; exec /busybox sleep 2147483647"]
    no_verbs = _pod("no-verbs", {"image": PAUSE, "command": sleeper})
    no_verbs["metadata"]["name"] = "no-verbs"
    cluster.plane.request("POST", _PODS, no_verbs)


def users(plane: ControlPlane) -> dict[str, Any]:
    """The node's users, each under the name of its pod's container."""
    names = {
        pod["metadata"]["uid"]: pod["spec"]["containers"][0]["name"] for pod in plane.get(_PODS)["items"]
    }
    listed = plane.get(f"{REPORTS}/{NODE}")["status"].get("users", [])
    return {names.get(uid := user.pop("podUID"), uid): user for user in listed}


def rank_on(plane: ControlPlane, node: str) -> Any:
    """The Job's pod on this node, once there is one."""
    query = f"{_PODS}?labelSelector=training=rank&fieldSelector=spec.nodeName={node}"
    return wait_for(lambda: plane.get(query)["items"], f"a rank on {node}", timeout=120)[0]


def log(plane: ControlPlane) -> str:
    return plane.kubectl("logs", "--namespace=default", rank_on(plane, NODE)["metadata"]["name"])


def _stay_ready(plane: ControlPlane, has_ended: threading.Event) -> None:
    """Speak for the made-up node's kubelet. A node that stopped being Ready would be a second cause."""
    while not has_ended.wait(5):
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": format_time(now())}
        plane.request("PATCH", f"{NODES}/{OTHER_NODE}/status", {"status": {"conditions": [ready]}})


@contextmanager
def second_rank(plane: ControlPlane) -> Iterator[None]:
    """Give the Job a rank on a made-up node that is sound, and delete all of these pods afterwards.

    That node gets no agent, and is paused so that no link check waits for it.
    """
    plane.add_node(OTHER_NODE, {"kubernetes.io/os": "made-up"})
    publish(plane, OTHER_NODE, changed(healthy(), nic={"link_layer": "Ethernet"}))
    plane.request("PATCH", f"{REPORTS}/{OTHER_NODE}", {"spec": {"paused": True}})
    plane.request("PATCH", f"{_JOBS}/{JOB}", {"spec": {"parallelism": 2}})
    path = f"{_PODS}/{rank_on(plane, OTHER_NODE)['metadata']['name']}"
    started = format_time(now())
    container = {"name": "rank", "state": {"running": {"startedAt": started}}}
    status = {
        "phase": "Running",
        "startTime": started,
        "podIP": _OTHER_ADDRESS,
        "containerStatuses": [container],
    }
    plane.request("PATCH", f"{path}/status", {"status": status})
    has_ended = threading.Event()
    beating = threading.Thread(target=_stay_ready, args=(plane, has_ended))
    beating.start()
    try:
        yield
    finally:
        has_ended.set()
        beating.join()
    plane.kubectl("delete", "--namespace=default", "--wait=false", f"job/{JOB}", "pod/no-verbs")
    plane.request("DELETE", f"{NODES}/{OTHER_NODE}")


def explain(plane: ControlPlane) -> tuple[int, Any]:
    """Give the exit code and the answer. The made-up rank has run out of retries too, in the same moment."""
    real = rank_on(plane, NODE)
    victim = rank_on(plane, OTHER_NODE)["metadata"]["name"]
    stamped = plane.kubectl("logs", "--namespace=default", "--timestamps", real["metadata"]["name"])
    its_log = stamped.replace(_OTHER_ADDRESS, real["status"]["podIP"]).replace(RDMA_DEVICE, "mlx5_0")

    def give_log(request: Request) -> bytes | None:
        return its_log.encode() if request.path == f"{_PODS}/{victim}/log" else None

    with Proxy(plane) as proxy:
        proxy.rule = give_log
        kubeconfig = plane.write_kubeconfig("through", {"token": plane.admin_token}, proxy.url, "default")
        done = gpurdma("explain", f"job/{JOB}", "-o", "json", env={"KUBECONFIG": str(kubeconfig)})
    print(done.stdout, done.stderr)
    return done.returncode, json.loads(done.stdout)["status"]
