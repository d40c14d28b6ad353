"""Our DeviceTaintRules, and what the operator keeps of ResourceSlices."""

import hashlib
import sys
from dataclasses import asdict, astuple, dataclass
from typing import Self

from gpurdma.controller.labels.devices import KINDS, DeviceKind
from gpurdma.kube.api import Json
from gpurdma.model.labels import PREFIX
from gpurdma.model.slices import devices_of

RULES = "devicetaintrules"
_LABELS = {"app.kubernetes.io/name": "gpurdma", "app.kubernetes.io/component": "device-taint"}
OUR_RULES = {"labelSelector": ",".join(f"{name}={value}" for name, value in _LABELS.items())}
_TAINT = {"key": f"{PREFIX}failing", "effect": "NoSchedule"}
_ANNOTATIONS = {kind: f"{PREFIX}{kind.lower()}" for kind in KINDS}
"""Where a rule gives the PCI address of what fails."""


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
    """One device that is kept from jobs, because the GPU or NIC at the address `pci` fails."""

    selector: DeviceSelector
    pci: str
    kind: DeviceKind = "GPU"

    @property
    def node(self) -> str:
        return self.selector.pool

    @property
    def name(self) -> str:
        identity = (astuple(self.selector), self.pci)
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
        return f"gpurdma.{self.node[:150].rstrip('.-')}.{self.selector.device}.{digest}"

    def rule(self, api_version: str, owners: list[Json]) -> Json:
        metadata = {"name": self.name, "labels": _LABELS, "annotations": {_ANNOTATIONS[self.kind]: self.pci}}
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
        annotations = metadata.get("annotations") or {}
        kind: DeviceKind = "NIC" if _ANNOTATIONS["NIC"] in annotations else "GPU"
        try:
            taint = cls(DeviceSelector(**spec["deviceSelector"]), annotations[_ANNOTATIONS[kind]], kind)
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
    """The name of each that gives a PCI address or a UUID, and that identity."""


def view_slice(resource_slice: Json) -> SliceView | None:
    """Cuts a ResourceSlice down to its view.

    Gives None unless the pool has its node's name: a node may publish any pool, and must not speak for another.
    """
    spec = resource_slice["spec"]
    if spec.get("nodeName") != spec["pool"]["name"]:
        return None
    identities = {device.name: device.pci or device.uuid for device in devices_of(resource_slice)}
    # Like nodes have the same names and addresses, and the JSON parser makes a new string for each.
    devices = tuple(
        (sys.intern(name), sys.intern(identity)) for name, identity in identities.items() if identity
    )
    return SliceView(spec["nodeName"], sys.intern(spec["driver"]), spec["pool"].get("generation", 0), devices)
