"""The chart on a control plane that has no kubelet: its pods run as local processes, with their own tokens."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.lab.api import REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import Process
from tests.lab.tools import ROOT
from tests.lab.waiting import wait_for

CHART = ROOT / "charts/gpurdma"
RELEASED = ROOT / "tests/data/chart-0.1.0/gpurdma-0.1.0.tgz"
BEFORE_0_2_0 = ROOT / "tests/data/chart-149ba81/gpurdma-0.1.0.tgz"
"""The last chart that called itself 0.1.0. It has pools, checks and remedies."""
NAMESPACE = "gpurdma"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
DAEMON_SET = f"{DAEMON_SETS}/gpurdma-agent"


def install(
    plane: ControlPlane,
    values: Mapping[str, Any] | None = None,
    *,
    program: str = "helm",
    chart: Path = CHART,
) -> str:
    """Install or upgrade, and return what Helm prints."""
    file = plane.directory / "values.json"
    file.write_text(json.dumps(values or {}))
    release = ("gpurdma", chart, "--namespace", NAMESPACE, "--create-namespace", "--values", file)
    printed = plane.helm("upgrade", "--install", *release, program=program)
    plane.await_served(REPORTS)
    return printed


def apply_rights(plane: ControlPlane, component: str, namespace: str) -> str:
    """Apply one component's RBAC and nothing else of the chart, and return a token."""
    plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    only = f"--show-only=templates/{component}/rbac.yaml"
    rights = plane.helm("template", "gpurdma", CHART, f"--namespace={namespace}", only)
    plane.kubectl("apply", "-f-", input=rights)
    token = plane.token(namespace, f"gpurdma-{component}")
    plane.await_served(REPORTS, token)
    return token


def serve_kind(plane: ControlPlane, api_version: str, kind: str, plural: str) -> None:
    """Stand in for another project's cluster-scoped API, with a CRD that takes any object."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    crd = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    plane.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    plane.await_served(f"/apis/{api_version}/{plural}")
    wait_for(lambda: plural in plane.kubectl("api-resources"), "discovery")


def pods_of(plane: ControlPlane, component: str, node: str = "") -> list[Any]:
    query = f"labelSelector=app.kubernetes.io/component={component}"
    query += f"&fieldSelector=spec.nodeName={node}" if node else ""
    pods = plane.request("GET", f"{PODS}?{query}")["items"]
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def await_pod(plane: ControlPlane, component: str, node: str = "") -> Any:
    return wait_for(lambda: pods_of(plane, component, node), f"a pod of the {component}", timeout=120)[0]


def end_pod(plane: ControlPlane, pod: Mapping[str, Any]) -> None:
    """As its kubelet would, once it has been asked to."""
    path = f"{PODS}/{pod['metadata']['name']}"
    wait_for(lambda: "deletionTimestamp" in plane.request("GET", path)["metadata"], f"the deletion of {path}")
    plane.request("DELETE", f"{path}?gracePeriodSeconds=0")


def templates(plane: ControlPlane) -> str:
    """The installed release's DaemonSets, as the operator reads them."""
    config = plane.request("GET", f"/api/v1/namespaces/{NAMESPACE}/configmaps/gpurdma-agent")
    return str(config["data"]["daemonset.yaml"])


def kubelet_folder(plane: ControlPlane, pod: Mapping[str, Any]) -> Path:
    """Where an agent that runs locally looks for a kubelet, so that it never asks this machine's own."""
    return plane.directory / str(pod["metadata"]["name"]) / "pod-resources"


def run_locally(
    plane: ControlPlane, pod: Mapping[str, Any], *more_arguments: str, under: Sequence[str] = ()
) -> Process:
    """What a kubelet would start, less the container. Mounts become folders, and the arguments follow them."""
    name, spec = pod["metadata"]["name"], pod["spec"]
    container, folder = spec["containers"][0], plane.directory / name
    arguments = [word.replace("$(NODE_NAME)", spec.get("nodeName", "")) for word in container["args"]]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        (local := folder / mount["name"]).mkdir(parents=True, exist_ok=True)
        if source := volumes[mount["name"]].get("configMap"):
            files = plane.request("GET", f"/api/v1/namespaces/{NAMESPACE}/configmaps/{source['name']}")[
                "data"
            ]
            for file, text in files.items():
                (local / file).write_text(text)
        arguments = [word.replace(f"={mount['mountPath']}/", f"={local}/") for word in arguments]
    if "pod-resources" in volumes:
        arguments.append(f"--pod-resources-path={kubelet_folder(plane, pod)}")
    if container["name"] == "operator":
        arguments += ["--metrics-address=127.0.0.1", "--no-link-checks"]
    kubeconfig = plane.kubeconfig_for(NAMESPACE, spec["serviceAccountName"], name)
    command = [*under, sys.executable, "-m", "gpurdma", *arguments, *more_arguments]
    return Process(command, folder / "output.log", {"KUBECONFIG": str(kubeconfig)})


def uninstall(plane: ControlPlane, *, program: str = "helm") -> None:
    arguments = ("uninstall", "gpurdma", "--namespace", NAMESPACE, "--timeout=3m")
    with_hook(plane, "prune", lambda: plane.helm(*arguments, program=program))


def with_hook(plane: ControlPlane, component: str, run_helm: Callable[[], object]) -> None:
    """Helm waits for the hook's job, so its pod is run and then marked as done."""
    with ThreadPoolExecutor(1) as thread:
        helm = thread.submit(run_helm)
        pod = await_pod(plane, component)
        with run_locally(plane, pod) as prune:
            if prune.wait(timeout=150):
                raise RuntimeError(f"prune failed:\n{prune.output()}")
        plane.request("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
        helm.result()


def leftovers(plane: ControlPlane) -> list[str]:
    """Every object, label and taint in the cluster that names gpurdma, but for the namespace and for Events."""
    kinds = (
        "customresourcedefinitions,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,"
        "secrets,services,deployments,replicasets,daemonsets,controllerrevisions,jobs,leases,priorityclasses,"
        "validatingadmissionpolicies,validatingadmissionpolicybindings"
    )
    names = plane.kubectl("get", kinds, "--all-namespaces", "--output=name").split()
    for node in plane.request("GET", "/api/v1/nodes")["items"]:
        names += [*node["metadata"]["labels"], *node["metadata"].get("annotations", {})]
        names += [taint["key"] for taint in node["spec"].get("taints", [])]
    for component in ("agent", "operator", "prune"):
        names += [pod["metadata"]["name"] for pod in pods_of(plane, component)]
    return [name for name in names if "gpurdma" in name]
