"""A device plugin for the guest's kubelet, which offers the given ids as nvidia.com/gpu and injects nothing.

python -m tests.lab.node_device_plugin FOLDER ID...
"""

import asyncio
import sys

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Cardinality
from grpclib.server import Server, Stream

from tests.lab.pod_resources import Methods, RawCodec, field

RESOURCE = "nvidia.com/gpu"
_SOCKET = "stand-in-gpu.sock"


async def serve(folder: str, device_ids: list[str]) -> None:
    async def options(stream: Stream) -> None:
        await stream.recv_message()
        await stream.send_message(b"")

    async def allocate(stream: Stream) -> None:
        # The kubelet asks for one container at a time.
        await stream.recv_message()
        await stream.send_message(field(1))

    async def list_and_watch(stream: Stream) -> None:
        await stream.recv_message()
        devices = [field(1, field(1, device_id), field(2, "Healthy")) for device_id in device_ids]
        await stream.send_message(b"".join(devices))
        await asyncio.Future()

    service = "/v1beta1.DevicePlugin"
    calls = {f"{service}/GetDevicePluginOptions": options, f"{service}/Allocate": allocate}
    streams = {f"{service}/ListAndWatch": list_and_watch}
    methods = [Methods(calls, Cardinality.UNARY_UNARY), Methods(streams, Cardinality.UNARY_STREAM)]
    server = Server(methods, codec=RawCodec())
    await server.start(path=f"{folder}/{_SOCKET}")
    async with Channel(path=f"{folder}/kubelet.sock", codec=RawCodec()) as channel:
        register = UnaryUnaryMethod(channel, "/v1beta1.Registration/Register", bytes, bytes)
        await register(field(1, "v1beta1") + field(2, _SOCKET) + field(3, RESOURCE))
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], sys.argv[2:]))
