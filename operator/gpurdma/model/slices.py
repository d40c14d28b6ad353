"""Reads ResourceSlices, in which the drivers of Dynamic Resource Allocation (DRA) list each node's devices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

GROUP = "resource.k8s.io"
SLICES = "resourceslices"
VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")
"""The most stable first."""

ADDRESSES = ("pciBusID", "pcieBusID", "pciAddr", "pciAddress", "parentPciAddr")
"""The attributes in which drivers give a PCI address, the best first. A GPU's partition has the GPU's."""
UUIDS = ("parentUUID", "uuid")
"""The attributes that give a GPU's UUID. A partition has one of its own, so its parent's comes first."""


def version_serving(plural: str, discovery: Mapping[str, Mapping[str, Any] | None]) -> str | None:
    """Finds the first version that has a kind. `discovery` has the server's answer for each, or None."""
    for version, listed in discovery.items():
        if listed and any(resource["name"] == plural for resource in listed["resources"]):
            return f"{GROUP}/{version}"
    return None


@dataclass(frozen=True)
class Device:
    """One device of a ResourceSlice."""

    driver: str
    name: str
    attributes: Mapping[str, Mapping[str, Any]]
    """By their full names, such as dra.net/rdma. Each value is under its type, as in {"bool": True}."""

    def full_name(self, short_name: str) -> str | None:
        """Finds the attribute that has this name in any domain."""
        return next((name for name in self.attributes if name.endswith(f"/{short_name}")), None)

    def value(self, short_name: str, kind: str) -> object:
        """Gives an attribute's value, or None if the device has none of this name and type."""
        name = self.full_name(short_name)
        return self.attributes[name].get(kind) if name else None

    def text(self, *short_names: str) -> str:
        """Gives the first of these attributes that holds a text, or nothing."""
        texts = (self.value(name, "string") for name in short_names)
        return next((str(text) for text in texts if text), "")

    @property
    def pci(self) -> str:
        """Its PCI address as sysfs writes it, or nothing."""
        return self.text(*ADDRESSES).lower()

    @property
    def uuid(self) -> str:
        """The UUID of its GPU in lower case, or nothing."""
        return self.text(*UUIDS).lower()

    @property
    def denies_rdma(self) -> bool:
        """Whether its driver says that it has no RDMA."""
        return self.value("rdma", "bool") is False


def devices_of(resource_slice: Mapping[str, Any]) -> list[Device]:
    """Lists a slice's devices, in any version of the API."""
    spec = resource_slice["spec"]
    driver = spec["driver"]
    devices = []
    for device in spec.get("devices") or []:
        given = device.get("basic", device).get("attributes") or {}  # Before v1beta2 they are under `basic`.
        # A name without a domain is in the driver's.
        attributes = {name if "/" in name else f"{driver}/{name}": value for name, value in given.items()}
        devices.append(Device(driver, device["name"], attributes))
    return devices


def present_devices(slices: Iterable[Mapping[str, Any]]) -> list[Device]:
    """Lists the devices of several slices. As for the scheduler, only a pool's last generation counts."""
    pools: dict[tuple[str, str], dict[int, list[Device]]] = {}
    for one in slices:
        spec = one["spec"]
        generations = pools.setdefault((spec["driver"], spec["pool"]["name"]), {})
        generations.setdefault(spec["pool"].get("generation", 0), []).extend(devices_of(one))
    return [device for generations in pools.values() for device in generations[max(generations)]]
