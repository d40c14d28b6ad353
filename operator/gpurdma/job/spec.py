"""What a pod's spec says of one container's devices and rights."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from gpurdma.job.container import Container
from gpurdma.kube.api import Json

_WHOLE_GPU = re.compile(r"(nvidia|amd)\.com/gpu|gpu\.(nvidia|amd)\.com")
_NO_NIC = re.compile(
    r"(nvidia|amd)\.com/(gpu|mig-|[cs]px).*|(gpu|compute-domain)\.(nvidia|amd|intel)\.com(/.*)?"
)
"""Resources and DRA drivers that are known to bring no NIC. A NIC's resource may have any name."""
_RDMA = re.compile(
    r"rdma|roce|infiniband|mlnx|mlx|mellanox|hostdev|(?<![a-z])(efa|hca|ib)(?![a-z])", re.IGNORECASE
)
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


def main_container(pod: Json) -> str:
    """Name the first container with a GPU or a claim, as a sidecar often comes first, or else kubectl's choice."""
    for each in pod["spec"]["containers"]:
        if each.get("resources", {}).get("claims") or any(map(_NO_NIC.fullmatch, _resources(each))):
            return str(each["name"])
    default = pod["metadata"].get("annotations", {}).get("kubectl.kubernetes.io/default-container")
    return str(default if default in containers(pod) else pod["spec"]["containers"][0]["name"])


def offered_rdma(node: Json) -> dict[str, int]:
    """Count the resources of a Node whose names suggest RDMA."""
    allocatable = node.get("status", {}).get("allocatable", {})
    return {
        name: count
        for name, amount in allocatable.items()
        if _RDMA.search(name) and (count := _count(amount))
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
    yield from (f"the resource {name}" for name in _resources(container) if not _NO_NIC.fullmatch(name))
    # A network driver serves the whole pod, whichever container names the claim.
    for name, devices in claims.items():
        if devices is None or not all(_NO_NIC.fullmatch(device["driver"]) for device in devices):
            yield f"the claim {name}"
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
    gpus = sum(count for resource, count in _resources(container).items() if _WHOLE_GPU.fullmatch(resource))
    return Container(
        name=name,
        section=next(section for section in _SECTIONS if container in spec.get(section, [])),
        privileged=security.get("privileged", False),
        adds_ipc_lock=bool(added & {"IPC_LOCK", "ALL"}),
        non_root=bool(security.get("runAsUser", security.get("runAsNonRoot"))),
        host_users=spec.get("hostUsers", True),
        host_network=spec.get("hostNetwork", False),
        mounts_devices=any(
            PurePosixPath("/dev/infiniband").is_relative_to(place) or place.is_relative_to("/dev/infiniband")
            for place, volume in mounts(pod, container)
            if "hostPath" in volume
        ),
        raises_memlock=bool(re.search(r"\bulimit\b[^;&|\n]* -[SH]*l", command_line(container))),
        gpu_count=gpus + _claimed_gpus(container, claims),
        device_sources=tuple(_device_sources(pod, container, claims)),
    )
