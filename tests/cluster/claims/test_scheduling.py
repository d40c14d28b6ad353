"""`explain -o claim` before the real scheduler, on slices in the shapes of NVIDIA's driver and of DraNet."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import yaml

from gpurdma.claims.templates import new_class
from tests.lab import shapes
from tests.lab.control_plane import ControlPlane
from tests.lab.dra import DRANET, DRIVER, PCIE_ROOT, SLICES, published, resource_slice
from tests.lab.publishing import publish
from tests.lab.sysfs import server
from tests.lab.tools import ROOT
from tests.lab.waiting import wait_for

API = "/apis/resource.k8s.io/v1"
WHOLE_GPUS = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"


@pytest.fixture
def dra(cluster):
    """With the class that NVIDIA's chart brings. DraNet's brings none."""
    spec = {"selectors": [{"cel": {"expression": WHOLE_GPUS}}]}
    cluster.request("POST", f"{API}/deviceclasses", {"metadata": {"name": DRIVER}, "spec": spec})
    yield cluster
    cluster.request("DELETE", SLICES)
    cluster.request("DELETE", f"{API}/deviceclasses")


def explain(plane, *arguments):
    command = [sys.executable, "-m", "gpurdma", "explain", *arguments, "-o", "claim"]
    return subprocess.run(command, env=os.environ | plane.env, capture_output=True, text=True, timeout=120)


def add(plane, name, tree, edit=lambda _: None, failing=()):
    """Gives the node's report, and its devices' names in the report by those in the slices."""
    status = shapes.probed(tree, failing)
    devices = published(tree, status)
    edit(devices)
    plane.add_node(name, {"pool": "gpu"}, boot_id="first-boot")
    publish(plane, name, status)
    for driver, listed in devices.items():
        plane.request("POST", SLICES, resource_slice(name, listed, driver=driver))
    names = {
        one["name"]: one["attributes"].get("dra.net/rdmaDevice", {}).get("string") for one in devices[DRANET]
    }
    return status, names | {f"gpu-{number}": gpu.pci for number, gpu in enumerate(status.gpus)}


def allocated(plane, namespace, templates, names):
    """Starts a pod for each template, and gives the GPU and the NIC that each got."""
    pods = f"/api/v1/namespaces/{namespace}/pods"
    for number, template in enumerate(templates):
        claims = [{"name": "pair", "resourceClaimTemplateName": template}]
        spec = {"resourceClaims": claims, "containers": [{"name": "job", "image": "job"}]}
        plane.request("POST", pods, {"metadata": {"name": f"job-{number}"}, "spec": spec})
    wait_for(
        lambda: all("nodeName" in pod["spec"] for pod in plane.get(pods)["items"]), "the pods to be placed"
    )
    claims = plane.get(f"{API}/namespaces/{namespace}/resourceclaims")["items"]
    results = [claim["status"]["allocation"]["devices"]["results"] for claim in claims]
    return sorted([names[result["device"]] for result in each] for each in results)


def rails(status):
    return [[gpu.pci, *gpu.rails] for gpu in status.gpus]


def test_one_template_gives_each_gpu_its_rail_and_never_the_front_end_port(dra, namespace, tmp_path):
    def deny_rdma(devices):
        devices[DRANET][-1]["attributes"]["dra.net/rdma"] = {"bool": False}

    status, names = add(dra, "a", shapes.front_end_on_the_switches(tmp_path), deny_rdma)

    first = explain(dra, "a")

    assert first.returncode == 0, first.stderr
    assert "on a, dra.net/rdma is false for mlx5_3" in first.stderr
    assert "no DeviceClass" in first.stderr
    dra.kubectl("apply", "--validate=strict", "-n", namespace, "-f-", input=first.stdout)
    assert allocated(dra, namespace, ["gpurdma-pair"] * 4, names) == rails(status)
    again = yaml.safe_load(explain(dra, "-l", "pool=gpu").stdout)
    assert again == yaml.safe_load(first.stdout)["items"][-1]
    assert again["spec"]["spec"]["devices"]["constraints"] == [{"matchAttribute": PCIE_ROOT}]


def test_where_no_gpu_shares_a_root_with_its_nic_each_has_its_template(dra, namespace, tmp_path):
    status, names = add(dra, "a", shapes.data_direct_tray(tmp_path / "a"))
    add(dra, "broken", server(tmp_path / "broken", 2), failing=["mlx5_0"])

    made = explain(dra, "-l", "pool=gpu", "--name", "tray")

    assert made.returncode == 1, made.stderr
    assert "a template for each GPU" in made.stderr
    assert "left out broken" in made.stderr
    dra.kubectl("apply", "--validate=strict", "-n", namespace, "-f-", input=made.stdout)
    dra.request("DELETE", f"{SLICES}?fieldSelector=spec.nodeName=broken")
    assert allocated(dra, namespace, [f"tray-{number}" for number in range(4)], names) == rails(status)

    add(dra, "b", server(tmp_path / "b", 4))
    refused = explain(dra, "-l", "pool=gpu")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "error: the nodes differ" in refused.stderr


@contextmanager
def on_1_33(tmp_path, **options):
    """Gives an API server of a release in which DRA is off by default, and the devices of its one node."""
    with ControlPlane(tmp_path / "plane", controllers="", version="1.33.4", **options) as plane:
        plane.install_crd()
        tree = server(tmp_path / "a", 2)
        status = shapes.probed(tree)
        plane.add_node("a", boot_id="first-boot")
        publish(plane, "a", status)
        yield plane, published(tree, status)


def test_a_cluster_without_dra_is_told_so(tmp_path):
    with on_1_33(tmp_path) as (plane, _):
        refused = explain(plane, "a")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "error: this cluster has no Dynamic Resource Allocation" in refused.stderr


def test_an_older_cluster_gets_its_own_version(tmp_path):
    flags = ["--runtime-config=resource.k8s.io/v1beta1=true"]
    with on_1_33(tmp_path, gates=["DynamicResourceAllocation"], api_flags=flags) as (plane, devices):
        for driver, listed in devices.items():
            older = [{"name": one["name"], "basic": {"attributes": one["attributes"]}} for one in listed]
            plane.request("POST", SLICES.replace("v1", "v1beta1"), resource_slice("a", older, driver=driver))
        made = explain(plane, "a").stdout
        assert {one["apiVersion"] for one in yaml.safe_load(made)["items"]} == {"resource.k8s.io/v1beta1"}
        assert "gpurdma-pair created" in plane.kubectl("apply", "--validate=strict", "-f-", input=made)


def test_the_manual_shows_what_is_printed_and_a_node_that_fails_gets_nothing(dra, tmp_path):
    add(dra, "a", server(tmp_path / "a", 2))
    add(dra, "broken", server(tmp_path / "broken", 2), failing=["mlx5_0"])
    dra.apply(new_class(DRANET, "resource.k8s.io/v1"))
    shown = explain(dra, "a")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert f"```yaml\n{shown.stdout}```" in (ROOT / "docs" / "claims.md").read_text()

    nothing = explain(dra, "broken")
    assert (nothing.returncode, nothing.stdout) == (1, "")
    assert "there is no template" in nothing.stderr
    for wrong in (["a", "--env", "nccl"], ["pod/a"], ["report.json"]):
        refused = explain(dra, *wrong)
        assert (refused.returncode, "-o claim takes a node" in refused.stderr) == (2, True)
