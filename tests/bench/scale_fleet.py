"""A fleet of real size on a real API server, and the bare loop that the operator is measured against."""

import asyncio
import hashlib
import json
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import aiohttp

from gpurdma.agent.storing import encode, recall
from gpurdma.controller.labels.reconciler import WORKERS
from gpurdma.kube.api import METADATA
from gpurdma.kube.async_client import MANAGER
from gpurdma.model.base import format_time, now
from gpurdma.model.baseline import Baseline, BaselineGpu, BaselineRail, RailsOfGpu
from gpurdma.model.labels import labels_for
from tests.lab.api import MERGE_PATCH, NODES, REPORTS
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import ControlPlane
from tests.lab.reports import example

_JUDGED = example("dmabuf", gpus=8, boot_id="boot")
_BASELINE = Baseline(
    since=now(),
    gpus=[
        BaselineGpu(pci=pair.gpu, rails=[RailsOfGpu(nics=[pair.nic], distance="PIX")])
        for pair in _JUDGED.pairs
    ],
    rails=[
        BaselineRail(nic=nic.name, pci=nic.pci, gbps=400, last_tried=now(), last_passed=now()).with_rates(
            [380] * 3
        )
        for nic in _JUDGED.nics
    ],
)
STATUS = _JUDGED.but(memory=encode(recall(_JUDGED, now().timestamp(), booted_at=0)), baseline=_BASELINE)
LABELS = labels_for(STATUS)
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def node_body(name: str) -> dict[str, Any]:
    """With the labels of feature discovery and the images of a training node."""
    features = {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{n}": "true" for n in range(60)}
    images = [
        {
            "names": [
                f"team/training-{n}@sha256:{hashlib.sha256(bytes(n)).hexdigest()}",
                f"team/training-{n}:v1",
            ],
            "sizeBytes": 10**9 + n,
        }
        for n in range(50)
    ]
    room = {"cpu": "192", "memory": "2Ti", "pods": "110", "nvidia.com/gpu": "8"}
    status = {"capacity": room, "allocatable": room, "images": images, "nodeInfo": {"bootID": "boot"}}
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **features}},
        "status": status,
    }


def pod_status(container: dict[str, Any], starts: bool) -> dict[str, Any]:
    """As a kubelet writes it."""
    since = format_time(now())
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    digest = hashlib.sha256(container["image"].encode()).hexdigest()
    state = {
        "name": container["name"],
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{digest}",
        "containerID": f"containerd://{digest}",
        "ready": starts,
        "state": {"running": {"startedAt": since}} if starts else {"waiting": {"reason": "ErrImagePull"}},
        "resources": container["resources"],
        "volumeMounts": [
            {"name": one["name"], "mountPath": one["mountPath"]} for one in container["volumeMounts"]
        ],
    }
    return {
        "phase": "Running" if starts else "Pending",
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": since} for kind in kinds],
        "containerStatuses": [state],
        "startTime": since,
    }


async def each(names: Iterable[str], act: Callable[[str], Awaitable[object]]) -> None:
    """As many at a time as the operator has writers."""
    remaining = iter(names)

    async def work() -> None:
        for name in remaining:
            await act(name)

    await asyncio.gather(*(work() for _ in range(WORKERS)))


class BenchFleet:
    def __init__(self, plane: ControlPlane, size: int, token: str, pod: dict[str, Any] | None = None) -> None:
        self.names = [f"gpu-{number:04}" for number in range(size)]
        self.versions: dict[str, str] = {}
        self._plane = plane
        self._token = token
        self._pod = pod
        self._labelled = False
        self._degraded: set[str] = set()
        self.http = aiohttp.ClientSession(
            plane.url,
            connector=aiohttp.TCPConnector(
                ssl=ssl.create_default_context(cafile=plane.authority.certificate)
            ),
            headers={"Authorization": f"Bearer {plane.admin_token}"},
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
            read_bufsize=1 << 20,
        )

    async def populate(self) -> None:
        status = STATUS.to_json()

        async def add(name: str) -> None:
            node = await self._write("POST", NODES, node_body(name))
            self.versions[name] = node["resourceVersion"]
            owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["uid"]}
            report = {"apiVersion": "gpurdma.io/v1alpha1", "kind": "GpuRdmaCapability"}
            await self._write(
                "POST", REPORTS, report | {"metadata": {"name": name, "ownerReferences": [owner]}}
            )
            await self.report(name, status)
            if self._pod is None:
                return
            spec = self._pod["spec"] | {"nodeName": name}
            await self._write(
                "POST", PODS, {"metadata": self._pod["metadata"] | {"name": name}, "spec": spec}
            )
            # The last pod does not start. That the operator says so shows that it has read them all.
            state = pod_status(spec["containers"][0], starts=name != self.names[-1])
            await self._write("PATCH", f"{PODS}/{name}/status?fieldManager=kubelet", {"status": state})

        await each(self.names, add)

    async def bare_loop(self) -> None:
        """The operator's patches under the operator's token, with nothing to list, watch or decide."""

        async def label(name: str) -> None:
            patch = {"metadata": {"resourceVersion": self.versions[name], "labels": LABELS}}
            path = f"{NODES}/{name}?fieldManager={MANAGER}"
            await self._write("PATCH", path, patch, Authorization=f"Bearer {self._token}")

        await each(self.names, label)

    async def reset(self) -> None:
        """Puts every report back, takes the labels off and compacts etcd. The caller is about to label the Nodes."""

        async def strip(name: str) -> None:
            node = await self._write(
                "PATCH", f"{NODES}/{name}", {"metadata": {"labels": dict.fromkeys(LABELS)}}
            )
            self.versions[name] = node["resourceVersion"]

        await each(self._degraded, lambda name: self.report(name, {"path": "dmabuf", "dmabuf": True}))
        await each(self.names if self._labelled else (), strip)
        self._labelled = True
        self._degraded.clear()
        self._plane.compact(min(map(int, self.versions.values())))

    async def degrade(self, name: str) -> None:
        self._degraded.add(name)
        await self.report(name, {"path": "peermem", "dmabuf": False})

    async def report(self, name: str, changes: dict[str, Any] | None = None) -> None:
        """A heartbeat, with any changes to the status."""
        status = {**(changes or {}), "lastHeartbeatTime": format_time(now())}
        await self._write("PATCH", f"{REPORTS}/{name}/status", {"status": status})

    async def paths(self) -> AsyncIterator[tuple[str, str | None]]:
        """Each change to a Node from now on."""
        version = self._plane.request("GET", f"{NODES}?limit=1")["metadata"]["resourceVersion"]
        async with self.http.get(
            f"{NODES}?watch=1&resourceVersion={version}", headers={"Accept": METADATA}
        ) as lines:
            async for line in lines.content:
                metadata = json.loads(line)["object"]["metadata"]
                yield metadata["name"], metadata["labels"].get("gpurdma.io/path")

    def count_labelled(self) -> int:
        selector = ",".join(f"{name}={value}" for name, value in LABELS.items())
        return len(self._plane.kubectl("get", "nodes", "--no-headers", "--selector", selector).splitlines())

    def count_writes(self) -> int:
        """Requests to change a Node or a report, refused ones too, by the API server's own count."""
        series = (
            r'^apiserver_request_total\{.*resource="(?:nodes|gpurdmacapabilities)".*verb="(\w+)".* (\S+)$'
        )
        return sum(
            int(float(count)) for verb, count in self._metrics(series) if verb not in ("GET", "LIST", "WATCH")
        )

    def count_etcd_pages(self) -> int:
        """Pages of Nodes and reports that the API server could not take from its cache."""
        series = r'^etcd_requests_total\{.*operation="list",resource="(?:nodes|gpurdmacapabilities)"\} (\S+)$'
        return sum(int(float(count)) for count in self._metrics(series))

    def _metrics(self, series: str) -> list[Any]:
        return re.findall(series, self._plane.request("GET", "/metrics"), re.MULTILINE)

    async def _write(self, method: str, path: str, body: object, **headers: str) -> Any:
        kind = MERGE_PATCH if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, "Accept": METADATA} | headers
        async with self.http.request(method, path, data=json.dumps(body), headers=headers) as response:
            return (await response.json())["metadata"]
