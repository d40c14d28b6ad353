"""Each plugin's ids, spelled as its source spells them."""

import shutil

import pytest

from gpurdma.kubelet.client import Kubelet
from gpurdma.model.allocations import Allocations
from tests.lab.pod_resources import StandInKubelet
from tests.lab.sysfs import gpu_address, server

FIRST = gpu_address(0)
SECOND = gpu_address(1)


def test_every_way_to_hold_an_nvidia_gpu_names_that_gpu(kubelet, client):
    uuid = f"GPU-{SECOND}"
    ways = {
        "whole": ("nvidia.com/gpu", uuid),
        "time-sliced": ("nvidia.com/gpu.shared", f"{uuid}::3"),
        "renamed": ("nvidia.com/h100", f"{uuid}::0"),
        "old-mig": ("nvidia.com/mig-1g.5gb", f"MIG-{uuid}/7/0"),
        "another-plugin": ("example.com/vgpu", f"{uuid}-9"),
        "gke": ("nvidia.com/gpu", "nvidia2"),
        "gke-shared": ("nvidia.com/gpu", "nvidia2/vgpu1"),
        "gke-mig": ("nvidia.com/gpu", "nvidia2/gi3"),
        "gke-mig-shared": ("nvidia.com/gpu", "nvidia2/gi3/vgpu0"),
    }
    for pod, (resource, device_id) in ways.items():
        kubelet.give(f"ml/{pod}", device_id, resource=resource)
    kubelet.give_claim("ml/dra", "whole", "gpu-2")
    kubelet.give_claim("ml/dra-mig", "part", "gpu-2-mig-1g10gb-19-0")
    pods = sorted(f"ml/{pod}" for pod in (*ways, "dra", "dra-mig"))
    assert client.allocations() == Allocations(True, {SECOND: pods})


@pytest.mark.downloads
def test_a_mig_instance_holds_its_gpu_and_nvml_is_asked_once(kubelet, client, standins):
    standins.set(SECOND, mig="iii")
    kubelet.give("ml/a", f"MIG-{SECOND}-2", resource="nvidia.com/mig-1g.10gb")
    kubelet.give("ml/b", f"MIG-{SECOND}-0::1", f"MIG-{SECOND}-1::1")
    assert client.allocations() == Allocations(True, {SECOND: ["ml/a", "ml/b"]})
    standins.set(nvml="crash")
    assert client.allocations() == Allocations(True, {SECOND: ["ml/a", "ml/b"]})


@pytest.mark.usefixtures("standins")
def test_nvml_knows_a_gpu_that_procfs_does_not_show(tree, kubelet, client):
    shutil.rmtree(tree.root / "proc/driver/nvidia/gpus")
    kubelet.give("ml/trainer", f"GPU-{SECOND}")
    assert client.allocations() == Allocations(True, {SECOND: ["ml/trainer"]})


def test_every_way_to_hold_an_amd_gpu_names_that_gpu(tmp_path):
    tree = server(tmp_path, 2, vendor="amd")
    nodes = [(0, 0), (128, 0x1300), (136, 0x2300), (137, 0x2301)]
    for number, (render, location) in enumerate(nodes):
        properties = f"location_id {location}\ndomain 0\ndrm_render_minor {render}"
        tree.file(f"sys/class/kfd/kfd/topology/nodes/{number}/properties", properties)
    for name in ("card10", "renderD137"):
        tree.file(f"sys/devices/platform/amdgpu_xcp_7/drm/{name}/dev", "226:0")
    with StandInKubelet(tmp_path / "kubelet") as kubelet:
        kubelet.give("ml/whole", FIRST, resource="amd.com/gpu")
        kubelet.give("ml/first-part", SECOND, resource="amd.com/cpx_nps4")
        kubelet.give("ml/part", "amdgpu_xcp_7", resource="amd.com/cpx_nps4")
        kubelet.give_claim("ml/dra", "whole", "gpu-1-128", driver="gpu.amd.com")
        kubelet.give_claim("ml/dra-part", "part", "gpu-10-137", driver="gpu.amd.com")
        answer = Kubelet(kubelet.folder, tree.root, 30, lambda *_: None).allocations()
    held = {FIRST: ["ml/dra", "ml/whole"], SECOND: ["ml/dra-part", "ml/first-part", "ml/part"]}
    assert answer == Allocations(True, held)


def test_nics_and_gpus_for_virtual_machines_hold_nothing(tree, kubelet, client):
    tree.function(tree.host_bridge("0000:e0"), "0000:e1:00.0", "10de:2330", 0x0302, "vfio-pci")
    kubelet.give("ml/pod", "0000:14:00.0", resource="nvidia.com/resibp24s0")
    kubelet.give("ml/pod", "0000:24:00.0", resource="amd.com/nic")
    kubelet.give("ml/pod", "0", resource="rdma/shared")
    kubelet.give("ml/vm", "0000:e1:00.0", "57", resource="nvidia.com/GH100_H100_SXM5_80GB")
    kubelet.give_claim("ml/vm", "passed", "gpu-vfio-0")
    kubelet.give_claim("ml/pod", "nic", "pci-0000-14-00-0", driver="dra.net")
    kubelet.give_claim("ml/pod", "domain", "channel-0", driver="compute-domain.nvidia.com")
    assert client.allocations() == Allocations(asked=True)


@pytest.mark.usefixtures("standins")
@pytest.mark.parametrize(
    ("resource", "device_id"),
    [
        ("nvidia.com/gpu", "0"),
        ("nvidia.com/gpu", "nvidia7"),
        ("nvidia.com/renamed", "GPU-unknown::1"),
        ("amd.com/cpx_nps4", "amdgpu_xcp_9"),
    ],
)
def test_a_gpu_that_cannot_be_identified_could_be_any(kubelet, client, resource, device_id):
    kubelet.give("ml/known", f"GPU-{FIRST}")
    kubelet.give("ml/odd", device_id, resource=resource)
    problem = f"the kubelet gave ml/odd a GPU that cannot be identified ({resource} {device_id})"
    assert client.allocations() == Allocations(True, {FIRST: ["ml/known"]}, problem)


def test_a_claim_of_kubernetes_1_30_names_no_device_and_could_hold_any(kubelet, client):
    kubelet.give_claim("ml/old", "gpu", "")
    assert client.allocations().problem.endswith("ml/old a GPU that cannot be identified (gpu.nvidia.com)")


def test_an_id_stays_text_in_the_problem(kubelet, client):
    kubelet.give("ml/odd", "\x1b[2J\n" + "x" * 5000)
    problem = client.allocations().problem
    assert problem.isprintable()
    assert len(problem) <= 250
