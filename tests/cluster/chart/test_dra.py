"""The agents' claim under the real scheduler, with made-up GPUs: it must never cost a job one."""

import yaml

from gpurdma.kube.client import Client
from gpurdma.kube.credentials import find_credentials
from gpurdma.kubelet.claims import claim_finder
from gpurdma.kubelet.client import Kubelet
from tests.lab import chart
from tests.lab.chart import CHART, NAMESPACE, PODS
from tests.lab.control_plane import ControlPlane
from tests.lab.pod_resources import StandInKubelet, describe_gpu
from tests.lab.rendering import agent_pods, objects_in
from tests.lab.sysfs import gpu_address
from tests.lab.waiting import wait_for

DRIVER = "gpu.nvidia.com"


def with_two_gpus(plane, version):
    """A cluster in which Helm could choose `dra`. The claim template `job` asks for one GPU."""

    def resource(kind, name, spec):
        metadata = {"name": name} | ({"namespace": NAMESPACE} if kind == "ResourceClaimTemplate" else {})
        return {"apiVersion": f"resource.k8s.io/{version}", "kind": kind, "metadata": metadata, "spec": spec}

    plane.add_node("gpu")
    labels = {"resource.kubernetes.io/admin-access": "true"}
    pool = {"name": "gpu", "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": "gpu-0"}, {"name": "gpu-1"}]
    request = {"name": "gpu", "exactly": {"deviceClassName": DRIVER}}
    plane.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}},
        resource("DeviceClass", DRIVER, {}),
        resource(
            "ResourceSlice", "gpu", {"driver": DRIVER, "nodeName": "gpu", "pool": pool, "devices": devices}
        ),
        resource("ResourceClaimTemplate", "job", {"spec": {"devices": {"requests": [request]}}}),
    )
    plane.service_account(NAMESPACE, "default")


def start_agent(plane):
    plane.kubectl("apply", "-f-", input=chart.templates(plane))
    return chart.await_pod(plane, "agent", "gpu")


def run_job(plane):
    claims = [{"name": "gpu", "resourceClaimTemplateName": "job"}]
    spec = {"resourceClaims": claims, "containers": [{"name": "job", "image": "job"}]}
    plane.request("POST", PODS, {"metadata": {"name": "job"}, "spec": spec})
    wait_for(lambda: plane.get(f"{PODS}/job")["spec"].get("nodeName"), "the job to get a GPU")


def holders_seen_by_the_agent(plane, claims, root):
    """With the agent's own rights, from a kubelet that lists these claims as the scheduler has allocated them."""
    kubeconfig = plane.write_kubeconfig("agent", {"token": plane.token(NAMESPACE, "gpurdma-agent")})
    for minor in range(2):
        describe_gpu(root, gpu_address(minor), minor)
    with StandInKubelet(root / "kubelet") as kubelet:
        for claim in claims:
            devices = [result["device"] for result in claim["status"]["allocation"]["devices"]["results"]]
            pod = claim["status"]["reservedFor"][0]["name"]
            kubelet.give_claim(f"{NAMESPACE}/{pod}", claim["metadata"]["name"], *devices)
        find_claim = claim_finder(Client(lambda: find_credentials(kubeconfig)))
        return Kubelet(kubelet.folder, root, 30, find_claim).allocations().holders


def test_on_1_33_dra_is_refused_and_an_upgrade_gives_back_the_gpus_that_0_1_0_took(tmp_path):
    apis = "--runtime-config=resource.k8s.io/v1beta1=true,resource.k8s.io/v1beta2=true"
    with ControlPlane(
        tmp_path, version="1.33.4", gates=["DynamicResourceAllocation"], api_flags=[apis]
    ) as plane:
        with_two_gpus(plane, "v1beta2")
        assert "GPU access: dra" in chart.install(plane, chart=chart.RELEASED)
        old = start_agent(plane)
        (claim,) = yaml.safe_load(plane.kubectl("get", "resourceclaims", "-A", "-oyaml"))["items"]
        assert [one.get("adminAccess") for one in claim["status"]["allocation"]["devices"]["results"]] == [
            None
        ] * 2

        upgrade = ("upgrade", "gpurdma", CHART, f"--namespace={NAMESPACE}", "--set=agent.gpuAccess=dra")
        assert "agent.gpuAccess: dra needs Kubernetes 1.34" in plane.helm(*upgrade, check=False)
        notes = chart.install(plane)
        assert "GPU access: default" in notes
        assert "admin-access" not in notes
        plane.kubectl("apply", "-f-", input=chart.templates(plane))
        chart.end_pod(plane, old)
        assert "resourceClaims" not in chart.await_pod(plane, "agent", "gpu")["spec"]
        run_job(plane)


def test_on_1_34_the_agent_sees_a_tainted_gpu_takes_none_and_its_class_can_change(tmp_path):
    apis = "--runtime-config=resource.k8s.io/v1alpha3=true"
    with ControlPlane(tmp_path, gates=["DRADeviceTaints"], api_flags=[apis]) as plane:
        with_two_gpus(plane, "v1")
        taint = {"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "xid", "effect": "NoSchedule"}}
        rule = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule", "spec": taint}
        plane.apply(rule | {"metadata": {"name": "xid"}})
        assert "GPU access: dra" in chart.install(plane)
        start_agent(plane)
        run_job(plane)
        claims = plane.get(f"/apis/resource.k8s.io/v1/namespaces/{NAMESPACE}/resourceclaims")["items"]
        held = [
            (result["device"], result.get("adminAccess", False))
            for claim in claims
            for result in claim["status"]["allocation"]["devices"]["results"]
        ]
        assert sorted(held) == [("gpu-0", True), ("gpu-1", False), ("gpu-1", True)]
        assert holders_seen_by_the_agent(plane, claims, tmp_path / "root") == {
            gpu_address(1): [f"{NAMESPACE}/job"]
        }

        chart.install(plane, {"agent": {"gpuAccess": "dra", "deviceClassName": "gpu.example.com"}})
        pod = agent_pods(objects_in(plane.helm("get", "manifest", "gpurdma", f"--namespace={NAMESPACE}")))[""]
        name = pod["resourceClaims"][0]["resourceClaimTemplateName"]
        assert "gpu.example.com" in plane.kubectl(
            "get", f"resourceclaimtemplate/{name}", "-n", NAMESPACE, "-oyaml"
        )
