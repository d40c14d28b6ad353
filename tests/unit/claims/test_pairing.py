"""Which claims give a GPU only with a NIC that has passed with it, and what is said of slices that disagree."""

import pytest

from gpurdma.claims.nodes import Node, contradictions
from gpurdma.claims.pairing import NoClaimError, pair_up
from gpurdma.model.slices import present_devices
from tests.lab import shapes
from tests.lab.dra import DRANET, DRIVER, PCIE_ROOT, device, published, resource_slice
from tests.lab.reports import changed
from tests.lab.sysfs import gpu_address, server

NUMA = "resource.kubernetes.io/numaNode"


@pytest.fixture
def machine(tmp_path_factory):
    """Gives a shape's report and its devices, by driver."""

    def build(shape, *arguments, failing=()):
        tree = shape(tmp_path_factory.mktemp("machine"), *arguments)
        status = shapes.probed(tree, failing)
        return status, published(tree, status)

    return build


def node(status, devices, name="a"):
    slices = [resource_slice(name, listed, driver=driver) for driver, listed in devices.items()]
    return Node(name, status, present_devices(slices))


def selected(pairing):
    return {pair.gpus and pair.gpus.values: pair.nics.values for pair in pairing.pairs}


def named(devices, name):
    return next(one["attributes"] for one in devices[DRANET] if f"'{name}'" in str(one))


def test_one_claim_matches_on_the_pcie_root_and_admits_no_front_end_port(machine):
    pairing = pair_up([node(*machine(shapes.front_end_on_the_switches))])
    assert (pairing.gpu_driver, pairing.nic_driver, pairing.attribute) == (DRIVER, DRANET, PCIE_ROOT)
    assert selected(pairing) == {None: tuple(f"0000:{bus}4:00.0" for bus in "1234")}


def test_where_no_gpu_shares_a_root_with_its_nic_each_gets_a_claim(machine):
    pairing = pair_up([node(*machine(shapes.data_direct_tray))])
    assert selected(pairing) == {(gpu_address(n),): (f"000{4 - n}:03:00.0",) for n in range(4)}
    assert pairing.attribute is None
    assert pairing.misfit == f"on a, GPU {gpu_address(0)} shares its {PCIE_ROOT} with none of its rails"


def test_a_root_that_holds_another_gpus_rail_is_not_matched_on(machine):
    status, devices = machine(server, 2)
    for one in (*devices[DRIVER], *devices[DRANET][1:]):
        one["attributes"][PCIE_ROOT] = {"string": "pci0000:10"}
    pairing = pair_up([node(status, devices)])
    assert selected(pairing) == {(gpu_address(n),): (f"0000:{n + 1}4:00.0",) for n in range(2)}
    assert "with mlx5_1, which has not passed as its rail" in pairing.misfit


def test_a_gpu_that_the_probe_left_out_gets_no_nic(machine):
    status, devices = machine(server, 1)
    devices[DRIVER].append(device("display", pciBusID="0000:19:00.0", **{PCIE_ROOT: "pci0000:10"}))
    assert selected(pair_up([node(status, devices)])) == {(gpu_address(0),): ("0000:14:00.0",)}


@pytest.mark.parametrize(("of_nics", "attribute"), [("int", NUMA), ("string", None), ("ints", None)])
def test_any_attribute_serves_that_pairs_them_with_values_of_one_type(machine, of_nics, attribute):
    status, devices = machine(shapes.flat_vm)
    for number in range(4):
        devices[DRIVER][number]["attributes"][NUMA] = {"int": number // 2}
        named(devices, f"mlx5_{number}")[NUMA] = {of_nics: number // 2}
    assert pair_up([node(status, devices)]).attribute == attribute


def test_a_rail_that_failed_is_in_no_claim(machine):
    pairing = pair_up([node(*machine(shapes.flat_vm, failing=["mlx5_1"]))])
    assert selected(pairing)["0001:00:00.0",] == ("0100:00:00.0",)


def test_one_claim_serves_nodes_with_more_and_fewer_gpus(machine):
    pairing = pair_up([node(*machine(server, 1)), node(*machine(server, 2), "b")])
    assert selected(pairing) == {None: ("0000:14:00.0", "0000:24:00.0")}


def test_an_address_that_is_a_rail_on_one_node_and_a_front_end_on_another_is_a_difference(machine):
    status, devices = machine(server, 1, 2)
    slow = changed(status, nic={"gbps": 100}, gpu={"rails": ["mlx5_0"]}, only=0)
    difference = "has the rail 0000:14:00.0 on b but the rails 0000:14:00.0, 0000:15:00.0 on a, c"
    with pytest.raises(NoClaimError, match=f"the nodes differ.*GPU {gpu_address(0)} {difference}"):
        pair_up([node(status, devices), node(slow, devices, "b"), node(status, devices, "c")])


def test_gpus_that_a_driver_gives_no_address_are_selected_by_their_uuids(machine):
    status, devices = machine(shapes.data_direct_tray)
    nodes = []
    for name in "ab":
        gpus = [gpu.but(uuid=f"GPU-{name}{number}") for number, gpu in enumerate(status.gpus)]
        listed = [device(f"gpu-{number}", uuid=gpu.uuid) for number, gpu in enumerate(gpus)]
        nodes.append(node(status.but(gpus=gpus), devices | {DRIVER: listed}, name))
    assert pair_up(nodes).pairs[1].gpus == (f"{DRIVER}/uuid", ("GPU-a1", "GPU-b1"))


@pytest.mark.parametrize(("driver", "what"), [(DRIVER, "GPUs"), (DRANET, "rails")])
def test_a_node_whose_gpus_or_nics_are_not_given_out_by_dra_is_named(machine, driver, what):
    status, devices = machine(server, 2)
    with pytest.raises(NoClaimError, match=f"no ResourceSlice lists the {what} of b"):
        pair_up([node(status, devices), node(status, devices | {driver: []}, "b")])


def test_a_gpu_that_is_offered_only_in_parts_is_not_listed(machine):
    status, devices = machine(server, 1)
    devices[DRIVER][0]["attributes"]["type"] = {"string": "mig"}
    with pytest.raises(NoClaimError, match="no ResourceSlice lists the GPUs of a"):
        pair_up([node(status, devices)])


def test_slices_that_agree_with_the_probe_contradict_nothing(machine):
    assert contradictions(node(*machine(shapes.front_end_on_the_switches))) == []


def test_each_contradiction_names_its_attribute_and_its_devices(machine):
    status, devices = machine(server, 4)
    named(devices, "mlx5_0")["dra.net/rdma"] = {"bool": False}
    named(devices, "mlx5_1")["dra.net/rdmaDevice"] = {"string": "mlx5_9"}
    del devices[DRANET][3], devices[DRIVER][3]
    status = changed(status, gpu={"uuid": "GPU-new"}, only=1)
    assert contradictions(node(status, devices)) == [
        "dra.net/rdma is false for mlx5_0, which passed with RDMA",
        "dra.net/rdmaDevice gives another name for mlx5_1",
        f"{DRIVER}/uuid gives another UUID for GPU {gpu_address(1)}",
        f"no slice lists GPU {gpu_address(3)}",
        "no slice lists mlx5_2",
    ]


def test_a_nic_that_a_pod_has_taken_may_show_no_rdma(machine):
    status, devices = machine(server, 1)
    named(devices, "mlx5_0")["dra.net/rdma"] = {"bool": False}
    assert contradictions(node(changed(status, nic={"hidden": True}), devices)) == []
