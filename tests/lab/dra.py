"""Made-up ResourceSlices for the lab's GPUs and NICs, and a control plane that honours device taints."""

from pathlib import Path
from typing import Any

from gpurdma.model.resource import Status
from tests.lab.control_plane import ControlPlane
from tests.lab.sysfs import Tree, gpu_address

DRIVER = "gpu.nvidia.com"
DRANET = "dra.net"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
RULES = "/apis/resource.k8s.io/v1alpha3/devicetaintrules"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"


def plane_with_taints(directory: Path) -> ControlPlane:
    flags = [
        "--runtime-config=resource.k8s.io/v1alpha3=true",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    ]
    return ControlPlane(directory, gates=["DRADeviceTaints"], api_flags=flags)


def device(name: str, **attributes: str) -> dict[str, Any]:
    qualified = {"pciBusID": "resource.kubernetes.io/pciBusID"}
    return {
        "name": name,
        "attributes": {qualified.get(key, key): {"string": value} for key, value in attributes.items()},
    }


def eight_gpus() -> list[dict[str, Any]]:
    """Numbered against the order of their addresses: the GPU at index 2 is `gpu-5`."""
    return [device(f"gpu-{7 - n}", pciBusID=gpu_address(n), uuid=f"GPU-{n}") for n in range(8)]


def nic_device(pci: str, name: str) -> dict[str, Any]:
    """As DraNet publishes an RDMA NIC."""
    attributes = {
        "dra.net/pciAddress": {"string": pci},
        "dra.net/rdma": {"bool": True},
        "dra.net/rdmaDevice": {"string": name},
    }
    return {"name": f"pci-{pci.replace(':', '-').replace('.', '-')}", "attributes": attributes}


def published(tree: Tree, status: Status) -> dict[str, list[dict[str, Any]]]:
    """What NVIDIA's driver and DraNet would publish of a machine, by driver. Both read the PCIe root from sysfs."""
    gpus = []
    for number, gpu in enumerate(status.known_gpus):
        gpus.append(device(f"gpu-{number}", type="gpu", pciBusID=gpu.pci, uuid=gpu.uuid or f"GPU-{number}"))
        gpus[-1]["attributes"][PCIE_ROOT] = _pcie_root(tree, gpu.pci)
    nics = []
    for nic in status.known_nics:
        nics.append(nic_device(nic.pci or "", nic.name))
        nics[-1]["attributes"][PCIE_ROOT] = _pcie_root(tree, nic.pci or "")
    bridge = {
        "name": "cni0",
        "attributes": {"dra.net/ifName": {"string": "cni0"}, "dra.net/rdma": {"bool": False}},
    }
    # The scheduler tries devices in their order, so those that are no rails come first.
    return {DRIVER: gpus, DRANET: [bridge, *sorted(nics, key=lambda nic: "front" not in str(nic))]}


def _pcie_root(tree: Tree, pci: str) -> dict[str, str]:
    function = (tree.sys / "bus/pci/devices" / pci).resolve()
    return {"string": function.relative_to(tree.sys.resolve() / "devices").parts[0]}


def resource_slice(
    node: str, devices: list[dict[str, Any]], *, driver: str = DRIVER, pool: str = "", generation: int = 1
) -> dict[str, Any]:
    within = {"name": pool or node, "generation": generation, "resourceSliceCount": 1}
    return {
        "metadata": {"name": f"{node}-{driver}-{generation}"},
        "spec": {"driver": driver, "nodeName": node, "pool": within, "devices": devices},
    }


def tainted(plane: ControlPlane) -> list[str]:
    """Each rule's selector, as pool/device."""
    selectors = [rule["spec"]["deviceSelector"] for rule in plane.request("GET", RULES)["items"]]
    return sorted(f"{one.get('pool')}/{one.get('device')}" for one in selectors)
