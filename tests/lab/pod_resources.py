"""A stand-in for the kubelet's PodResources API: a real gRPC server, on a unix socket in a folder of the test's.

It writes protobuf's wire format by hand, so that a wrong field number in the product fails a test.
"""

import asyncio
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, Self

from grpclib.const import Cardinality, Handler, Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError
from grpclib.server import Server, Stream


def field(number: int, *parts: str | bytes) -> bytes:
    """Encode a string or a message as the field of this number."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    encoded = bytearray([number << 3 | 2])
    length = len(body)
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length]) + body


class RawCodec(CodecBase):
    """Leaves messages as the bytes that they are."""

    __content_subtype__ = "proto"

    def encode(self, message: bytes, message_type: object) -> bytes:
        return message

    def decode(self, data: bytes, message_type: object) -> bytes:
        return data


class Methods:
    """A gRPC service of the given handlers, by their paths."""

    def __init__(
        self, handlers: dict[str, Callable[[Stream], Awaitable[None]]], cardinality: Cardinality
    ) -> None:
        self._handlers = {path: Handler(run, cardinality, bytes, bytes) for path, run in handlers.items()}

    def __mapping__(self) -> dict[str, Handler]:
        return self._handlers


def describe_gpu(root: Path, pci: str, minor: int = 0) -> str:
    """Write what NVIDIA's driver shows of a GPU in procfs. Gives its UUID, which is the stand-in NVML's too."""
    folder = root / "proc/driver/nvidia/gpus" / pci
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"GPU UUID: \t GPU-{pci}", f"Bus Location: \t {pci}", f"Device Minor: \t {minor}"]
    (folder / "information").write_text("\n".join(lines) + "\n")
    return f"GPU-{pci}"


class StandInKubelet:
    """Serves while it is entered. A pod is NAMESPACE/NAME.

    with StandInKubelet(root / "var/lib/kubelet/pod-resources") as kubelet:
        kubelet.give("ml/trainer", describe_gpu(root, gpu_address(0)))
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.socket = folder / "kubelet.sock"
        self.calls = 0
        """How often it was asked."""
        self._containers: dict[str, list[bytes]] = {}
        self._fault: str | bytes | GRPCError | None = None

    def give(self, pod: str, *device_ids: str, resource: str = "nvidia.com/gpu") -> None:
        """Add a container that has these devices of a device plugin."""
        devices = [field(2, field(1, resource), field(2, device_id)) for device_id in device_ids]
        self._add_container(pod, *devices)

    def give_claim(
        self, pod: str, claim: str, *devices: str, driver: str = "gpu.nvidia.com", uid: str = "1"
    ) -> None:
        """Add a container that has these devices by DRA. One named "" is all that Kubernetes 1.30 shows."""
        resources = []
        for device in devices:
            cdi = field(1, field(1, f"k8s.{driver}/claim={uid}-{device}"))
            names = [field(2, driver), field(3, "node"), field(4, device)] if device else []
            resources.append(field(4, cdi, *names))
        self._add_container(pod, field(5, field(2, claim), field(3, pod.partition("/")[0]), *resources))

    def take_back(self, pod: str) -> None:
        """End the pod. It stays in the list without devices, as a finished one does before Kubernetes 1.34."""
        self._containers[pod] = []
        self._add_container(pod)

    def hang(self) -> None:
        self._fault = "hang"

    def answer_nonsense(self, answer: bytes = b"\xff\xff no protobuf") -> None:
        self._fault = answer

    def rate_limit(self) -> None:
        self._fault = GRPCError(Status.RESOURCE_EXHAUSTED, "rejected by rate limit")

    def recover(self) -> None:
        self._fault = None
        self._loop.call_soon_threadsafe(self._recovered.set)

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.socket.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        # A test's folder can be longer than a socket's address.
        folder = os.open(self.folder, os.O_PATH)
        listener.bind(f"/proc/self/fd/{folder}/{self.socket.name}")
        os.close(folder)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start(listener))
        return self

    def __exit__(self, *_: object) -> None:
        """Stop, and leave the socket's file behind, as a kubelet does."""
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _add_container(self, pod: str, *fields: bytes) -> None:
        self._containers.setdefault(pod, []).append(field(3, field(1, "main"), *fields))

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, listener: socket.socket) -> None:
        service = Methods({"/v1.PodResourcesLister/List": self._list}, Cardinality.UNARY_UNARY)
        self._recovered = asyncio.Event()
        self._server = Server([service], codec=RawCodec())
        await self._server.start(sock=listener)

    async def _stop(self) -> None:
        self._server.close()
        await self._server.wait_closed()

    async def _list(self, stream: Stream) -> None:
        await stream.recv_message()
        self.calls += 1
        if self._fault == "hang":
            self._recovered.clear()
            await self._recovered.wait()
        if isinstance(self._fault, GRPCError):
            raise self._fault
        pods = []
        for pod, containers in list(self._containers.items()):
            namespace, _, name = pod.partition("/")
            pods.append(field(1, field(1, name), field(2, namespace), *containers))
        await stream.send_message(b"".join(pods) if self._fault is None else self._fault)
