"""Made-up ResourceSlices for the GPUs of `tests.lab.reports`, and a control plane that honours device taints."""

from pathlib import Path
from typing import Any

from tests.lab.control_plane import ControlPlane
from tests.lab.sysfs import gpu_address

DRIVER = "gpu.nvidia.com"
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
