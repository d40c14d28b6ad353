"""DeviceTaintRules and ResourceSlices, in each version of resource.k8s.io that has them."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from typing import Self

from gpurdma.kube.api import Json
from gpurdma.model.labels import PREFIX

GROUP = "resource.k8s.io"
RULES = "devicetaintrules"
SLICES = "resourceslices"
VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")
"""The most stable first."""
_LABELS = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "device-taint"}
OUR_RULES = {"labelSelector": ",".join(f"{name}={value}" for name, value in _LABELS.items())}
_TAINT = {"key": f"{PREFIX}failing", "effect": "NoSchedule"}
_GPU_ANNOTATION = f"{PREFIX}gpu"
_IDENTITIES = ("pciBusID", "pcieBusID", "pciAddr", "parentPciAddr", "parentUUID", "uuid")
"""The attributes that name a device's GPU, the best first. A partition has its GPU's address and a UUID of its own."""


def version_serving(plural: str, discovery: Mapping[str, Json | None]) -> str | None:
    """Finds the first version that has a kind. `discovery` has the server's answer for each, or None."""
    for version, listed in discovery.items():
        if listed and any(resource["name"] == plural for resource in listed["resources"]):
            return f"{GROUP}/{version}"
    return None


@dataclass(frozen=True, slots=True, order=True)
class DeviceSelector:
    """Exactly one device. Kubernetes reads a part that is left out as "any", so none can be."""

    driver: str
    pool: str
    device: str

    def __post_init__(self) -> None:
        if not all(isinstance(part, str) and part for part in (self.driver, self.pool, self.device)):
            raise ValueError(f"{self} would match more than one device")


@dataclass(frozen=True, slots=True, order=True)
class Taint:
    """One device that is kept from jobs, because the GPU at the PCI address `gpu` fails."""

    selector: DeviceSelector
    gpu: str

    @property
    def node(self) -> str:
        return self.selector.pool

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr(astuple(self)).encode()).hexdigest()[:8]
        return f"gpurdma.{self.node[:150].rstrip('.-')}.{self.selector.device}.{digest}"

    def rule(self, api_version: str, owners: list[Json]) -> Json:
        metadata = {"name": self.name, "labels": _LABELS, "annotations": {_GPU_ANNOTATION: self.gpu}}
        return {
            "apiVersion": api_version,
            "kind": "DeviceTaintRule",
            "metadata": metadata | {"ownerReferences": owners},
            "spec": {"deviceSelector": asdict(self.selector), "taint": _TAINT},
        }

    @classmethod
    def of_rule(cls, rule: Json) -> Self | None:
        """Reads a rule of ours. Gives None for one that someone has edited."""
        metadata = rule["metadata"]
        spec = rule["spec"]
        try:
            taint = cls(DeviceSelector(**spec["deviceSelector"]), metadata["annotations"][_GPU_ANNOTATION])
        except (KeyError, TypeError, ValueError):
            return None
        is_unchanged = taint.name == metadata["name"] and _TAINT.items() <= spec["taint"].items()
        return taint if is_unchanged else None


@dataclass(frozen=True, slots=True)
class SliceView:
    """What is kept of a node's ResourceSlice."""

    node: str
    driver: str
    generation: int
    devices: tuple[tuple[str, str], ...]
    """Each one's name, and the PCI address or UUID that it gives, if any."""


def view_slice(resource_slice: Json) -> SliceView | None:
    """Cuts a ResourceSlice down to its view.

    Gives None unless the pool has its node's name: a node may publish any pool, and must not speak for another.
    """
    spec = resource_slice["spec"]
    if spec.get("nodeName") != spec["pool"]["name"]:
        return None
    # Like nodes have the same names and addresses, and the JSON parser makes a new string for each.
    devices = tuple(
        (sys.intern(one["name"]), sys.intern(_identity(one))) for one in spec.get("devices") or []
    )
    return SliceView(spec["nodeName"], sys.intern(spec["driver"]), spec["pool"].get("generation", 0), devices)


def _identity(device: Json) -> str:
    """Gives the PCI address or UUID by which a device names its GPU, or nothing."""
    attributes = device.get("basic", device).get("attributes") or {}  # Only v1beta1 has `basic`.
    texts = {name.rpartition("/")[2]: value.get("string") for name, value in attributes.items()}
    for name in _IDENTITIES:
        if text := texts.get(name):
            return str(text).lower()
    return ""
