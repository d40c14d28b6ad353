"""ResourceSlices are read alike in every version and from every driver."""

from gpurdma.model.slices import devices_of, present_devices
from tests.lab.dra import DRIVER, device, resource_slice


def test_a_name_without_a_domain_is_in_the_drivers_also_under_basic():
    new = device("gpu-0", pciBusID="0000:1B:00.0", uuid="GPU-A")
    old = {"name": "gpu-0", "basic": {"attributes": new["attributes"]}}
    first, second = devices_of(resource_slice("a", [new, old]))
    assert first == second
    assert list(first.attributes) == ["resource.kubernetes.io/pciBusID", f"{DRIVER}/uuid"]
    assert (first.pci, first.uuid) == ("0000:1b:00.0", "gpu-a")


def test_only_a_plain_false_denies_rdma():
    said = [{"dra.net/rdma": {"bool": False}}, {"rdma": {"bool": True}}, {"rdma": {"string": ""}}, {}]
    devices = devices_of(resource_slice("a", [{"name": "nic", "attributes": each} for each in said]))
    assert [one.denies_rdma for one in devices] == [True, False, False, False]


def test_only_the_last_generation_of_each_pool_counts():
    slices = [
        resource_slice("a", [device("new")], generation=2),
        resource_slice("a", [device("old")]),
        resource_slice("a", [device("also-new")], generation=2),
        resource_slice("a", [device("nic")], driver="dra.net"),
    ]
    assert [one.name for one in present_devices(slices)] == ["new", "also-new", "nic"]
