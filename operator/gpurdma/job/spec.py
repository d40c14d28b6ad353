"""What a pod's spec says of one container's devices and rights."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from gpurdma.job.container import Container
from gpurdma.kube.api import Json
from gpurdma.model.views import mappings

_BY_CLASS = "deviceclass.resource.kubernetes.io/"
"""Asks for a DRA device as if it were a device plugin's resource."""
_WHOLE_GPU = re.compile(r"(nvidia|amd)\.com/gpu|gpu\.(nvidia|amd)\.com")
_GPU = re.compile(r"(nvidia|amd)\.com/(mig-|[cs]px).*|mig\.nvidia\.com|habana\.ai/.*|(?!.*(rdma|nic)).*gpu.*")
"""Resources, classes and DRA drivers that bring a GPU or a part of one."""
_NEITHER = re.compile(r"compute-domain[\w-]*\.nvidia\.com|dra\.cpu")
_RDMA = re.compile(
    r"rdma|roce|infiniband|mlnx|mlx|mellanox|hostdev|sriov|bnxt|ibp\d|en[ps]\d"
    r"|(?<![a-z])(efa|hca|ib|v?nics?|vfs?|rail|cx)(?![a-z])",
    re.IGNORECASE,
)
"""What the names of NICs' resources look like. An SR-IOV pool is often named after its interface."""
_NETWORKS = (
    "k8s.v1.cni.cncf.io/networks",
    "v1.multus-cni.io/default-network",
    "networking.gke.io/interfaces",
)
"""Annotations that attach networks other than the cluster's own."""
_NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status"
_INJECTING = ("cdi.k8s.io/", "devices.gke.io/", "devices.nri.io", "io.kubernetes.cri-o.Devices")
"""Annotations at which a runtime or its plugin adds devices."""
_SECTIONS = ("containers", "initContainers")


def containers(pod: Json) -> dict[str, Json]:
    """Give a pod's containers by name, with its init containers."""
    return {each["name"]: each for section in _SECTIONS for each in pod["spec"].get(section, [])}


def _resources(container: Json) -> dict[str, int]:
    """Count what a container asks of device plugins, whose resources always have a limit."""
    limits = container.get("resources", {}).get("limits", {})
    return {name: count for name, amount in limits.items() if "/" in name and (count := _count(amount))}


def _count(quantity: str) -> int:
    """Read a quantity. The API server writes 1000 as 1k."""
    from kubernetes.utils.quantity import parse_quantity

    return int(parse_quantity(quantity))  # type: ignore[no-untyped-call]


def _is_gpu(name: str) -> bool:
    """Say whether a resource or a DRA driver brings a GPU or a part of one."""
    return bool(_GPU.fullmatch(name.removeprefix(_BY_CLASS)))


def _may_be_nic(name: str) -> bool:
    """Say whether a resource or a DRA driver may bring a NIC. A NIC's may have any name."""
    return not _is_gpu(name) and not _NEITHER.fullmatch(name.removeprefix(_BY_CLASS))


def _asks_runtime_for_gpus(container: Json) -> bool:
    """Say whether a container's variables have the runtime add GPUs, past the kubelet."""
    return any(
        entry["name"] in ("NVIDIA_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES")
        and ("valueFrom" in entry or entry.get("value", "") not in ("", "none", "void"))
        for entry in container.get("env", [])
    )


def gpu_containers(pod: Json) -> list[str]:
    """Name the containers that ask for a GPU, or have a claim that may bring one."""
    return [
        each["name"]
        for each in pod["spec"]["containers"]
        if each.get("resources", {}).get("claims")
        or any(map(_is_gpu, _resources(each)))
        or _asks_runtime_for_gpus(each)
    ]


def main_container(pod: Json) -> str:
    """Name the first container with a GPU or a claim, as a sidecar often comes first, or else kubectl's choice."""
    if with_gpus := gpu_containers(pod):
        return with_gpus[0]
    default = pod["metadata"].get("annotations", {}).get("kubectl.kubernetes.io/default-container")
    return str(default if default in containers(pod) else pod["spec"]["containers"][0]["name"])


def offered_rdma(node: Json) -> dict[str, int]:
    """Count the resources of a Node whose names suggest RDMA."""
    allocatable = node.get("status", {}).get("allocatable", {})
    return {
        name: count
        for name, amount in allocatable.items()
        if _RDMA.search(name) and _may_be_nic(name) and (count := _count(amount))
    }


def claim_names(pod: Json) -> dict[str, str | None]:
    """Name the ResourceClaim behind each of the pod's claims. One made from a template is named in the status."""
    entries = [*pod["spec"].get("resourceClaims", []), *pod["status"].get("resourceClaimStatuses", [])]
    return {entry["name"]: entry.get("resourceClaimName") for entry in entries}


def command_line(container: Json) -> str:
    """Join a container's command and its arguments."""
    return " ".join([*container.get("command", []), *container.get("args", [])])


def mounts(pod: Json, container: Json) -> Iterator[tuple[PurePosixPath, Json]]:
    """Give each of the container's volumes, with the place where it is mounted."""
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    for mount in container.get("volumeMounts", []):
        yield PurePosixPath("/", mount["mountPath"]), volumes.get(mount["name"], {})


def attached_networks(pod: Json) -> list[Json]:
    """Give what Multus has noted of each of the pod's interfaces. Anybody may write an annotation."""
    try:
        return mappings(json.loads(pod["metadata"].get("annotations", {}).get(_NETWORK_STATUS, "[]")))
    except (ValueError, RecursionError):
        return []


def _nic_claims(claims: Mapping[str, list[Json] | None]) -> list[str]:
    """Name the pod's claims that bring a NIC, or may."""
    return [
        name
        for name, devices in claims.items()
        if devices is None or any(_may_be_nic(device["driver"]) for device in devices)
    ]


def _has_second_network(pod: Json, container: Json, claims: Mapping[str, list[Json] | None]) -> bool:
    """Say whether the pod has a network interface beside the cluster's own, or may. A DRA driver moves one in."""
    annotations = pod["metadata"].get("annotations", {})
    by_annotation = any(annotations.get(name) for name in _NETWORKS) or len(attached_networks(pod)) > 1
    by_class = any(name.startswith(_BY_CLASS) and _may_be_nic(name) for name in _resources(container))
    return by_annotation or by_class or bool(_nic_claims(claims))


def _asks_for_gpu(container: Json, claims: Mapping[str, list[Json] | None]) -> bool:
    """Say whether anything in the spec gives the container a GPU, or may."""
    claimed = [claims.get(use["name"]) for use in container.get("resources", {}).get("claims", [])]
    return (
        any(map(_is_gpu, _resources(container)))
        or any(devices is None or any(_is_gpu(each["driver"]) for each in devices) for devices in claimed)
        or _asks_runtime_for_gpus(container)
    )


def _claimed_gpus(container: Json, claims: Mapping[str, list[Json] | None]) -> int:
    """Count the whole GPUs that a container has through claims."""
    return sum(
        bool(_WHOLE_GPU.fullmatch(device["driver"]))
        for use in container.get("resources", {}).get("claims", [])
        for device in claims.get(use["name"]) or []
        if use.get("request") in (None, device["request"].partition("/")[0])
    )


def _device_sources(pod: Json, container: Json, claims: Mapping[str, list[Json] | None]) -> Iterator[str]:
    """Name all in the spec that gives the container a NIC, or may."""
    yield from (f"the resource {name}" for name in _resources(container) if _may_be_nic(name))
    # A network driver serves the whole pod, whichever container names the claim.
    yield from (f"the claim {name}" for name in _nic_claims(claims))
    annotations = pod["metadata"].get("annotations", {})
    yield from (f"the annotation {name}" for name in annotations if name.startswith(_INJECTING))
    if any(entry["name"] == "NVIDIA_MOFED" for entry in container.get("env", [])):
        yield "the variable NVIDIA_MOFED"


def read_container(pod: Json, name: str, claims: Mapping[str, list[Json] | None]) -> Container:
    """Describe a container by its spec. `claims` has each claim's devices, or None where it could not be read."""
    spec = pod["spec"]
    container = containers(pod)[name]
    security = spec.get("securityContext", {}) | container.get("securityContext", {})
    added = {each.upper().removeprefix("CAP_") for each in security.get("capabilities", {}).get("add", [])}
    resources = _resources(container)
    gpus = sum(
        count for each, count in resources.items() if _WHOLE_GPU.fullmatch(each.removeprefix(_BY_CLASS))
    )
    return Container(
        name=name,
        section=next(section for section in _SECTIONS if container in spec.get(section, [])),
        image=container.get("image", ""),
        command=(*container.get("command", []), *container.get("args", [])),
        env_names=tuple(entry["name"] for entry in container.get("env", [])),
        privileged=security.get("privileged", False),
        adds_ipc_lock=bool(added & {"IPC_LOCK", "ALL"}),
        non_root=bool(security.get("runAsUser", security.get("runAsNonRoot"))),
        host_users=spec.get("hostUsers", True),
        host_network=spec.get("hostNetwork", False),
        has_second_network=_has_second_network(pod, container, claims),
        claims_nics=bool(_nic_claims(claims)),
        mounts_devices=any(
            PurePosixPath("/dev/infiniband").is_relative_to(place) or place.is_relative_to("/dev/infiniband")
            for place, volume in mounts(pod, container)
            if "hostPath" in volume
        ),
        raises_memlock=bool(re.search(r"\bulimit\b[^;&|\n]* -[SH]*l", command_line(container))),
        gpu_count=gpus + _claimed_gpus(container, claims),
        asks_for_gpu=_asks_for_gpu(container, claims),
        resources=resources,
        device_sources=tuple(_device_sources(pod, container, claims)),
    )
