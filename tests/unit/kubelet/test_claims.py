"""A claim with admin access leaves its GPUs free."""

from types import SimpleNamespace

import pytest

from gpurdma.kube.credentials import ClusterError
from gpurdma.kubelet.claims import Claims, claim_finder
from gpurdma.kubelet.client import Kubelet
from gpurdma.kubelet.grants import Grant
from gpurdma.model.allocations import Allocations
from tests.lab.sysfs import gpu_address

GRANT = Grant("ml", "pod", "gpu.nvidia.com", "gpu-0", "claim")


def claim(admin=(), plain=()):
    results = [{"request": "all", "device": device, "adminAccess": True} for device in admin]
    results += [{"request": "one", "device": device} for device in plain]
    results = [result | {"driver": "gpu.nvidia.com", "pool": "node"} for result in results]
    return {"status": {"allocation": {"devices": {"results": results}}}}


def test_a_monitors_claim_holds_nothing_and_a_jobs_does(kubelet, client, claims):
    every = [f"gpu-{minor}" for minor in range(5)]
    kubelet.give_claim("gpurdma/agent", "all", *every)
    kubelet.give_claim("ml/trainer", "one", "gpu-3")
    claims["gpurdma", "all"] = claim(admin=every)
    claims["ml", "one"] = claim(plain=["gpu-3"])
    assert client.allocations() == Allocations(True, {gpu_address(0): ["ml/trainer"]})


def test_a_claim_is_read_once_but_a_new_one_of_its_name_is_read_again(kubelet, client, claims):
    kubelet.give_claim("ml/pod-0", "gpus", "gpu-3", uid="first")
    claims["ml", "gpus"] = claim(admin=["gpu-3"])
    assert not client.allocations().holders
    claims["ml", "gpus"] = claim(plain=["gpu-3"])
    assert not client.allocations().holders
    kubelet.take_back("ml/pod-0")
    kubelet.give_claim("ml/pod-0", "gpus", "gpu-3", uid="second")
    assert client.allocations().holders == {gpu_address(0): ["ml/pod-0"]}


@pytest.mark.parametrize(
    "found",
    [None, {"spec": {}}, {"status": []}, claim(admin=["gpu-1"]), claim(admin=["gpu-0"], plain=["gpu-0"])],
    ids=["gone", "not allocated", "malformed", "admin for another", "also for a job"],
)
def test_only_admin_access_to_that_very_device_frees_it(found):
    assert Claims(lambda *_: found, 30).holding([GRANT]) == [GRANT]


def test_kubernetes_1_31_has_admin_access_only_in_the_request():
    found = claim(plain=["gpu-0"]) | {
        "spec": {"devices": {"requests": [{"name": "one", "adminAccess": True}]}}
    }
    assert Claims(lambda *_: found, 30).holding([GRANT]) == []


def test_an_unreadable_claim_holds_until_it_can_be_read_and_is_logged_once(caplog):
    answers = [ClusterError("forbidden"), ClusterError("forbidden"), claim(admin=["gpu-0"])]

    def find(*_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    claims = Claims(find, 30)
    assert [claims.holding([GRANT]) for _ in range(3)] == [[GRANT], [GRANT], []]
    assert caplog.messages == ["the claim ml/claim cannot be read, so its GPUs count as in use: forbidden"]


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1", "v1alpha3", "v1alpha2"])
def test_a_claim_is_found_in_whichever_version_is_served(version):
    served = {f"/apis/resource.k8s.io/{version}/namespaces/ml/resourceclaims/one": claim()}
    find = claim_finder(SimpleNamespace(find=served.get))
    assert find("ml", "one") == claim()
    assert find("ml", "other") is None


def test_credentials_are_looked_for_only_once_a_gpu_is_claimed(tree, kubelet, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    client = Kubelet(kubelet.folder, tree.root, 30)
    kubelet.give_claim("ml/pod", "nic", "pci-0000-14-00-0", driver="dra.net")
    assert not client.allocations().holders
    assert not caplog.messages
    kubelet.give_claim("ml/pod", "gpu", "gpu-3")
    assert client.allocations().holders == {gpu_address(0): ["ml/pod"]}
    assert "absent does not exist" in caplog.text
