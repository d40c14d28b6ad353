"""Calls List of the kubelet's PodResources API, which is v1 from Kubernetes 1.20.

List leaves out init containers, unless they are sidecars, but the kubelet hands their devices on to the pod's other
containers. Before 1.34 it names finished pods too, but it frees their devices first, so they hold nothing.
"""

import asyncio
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from gpurdma.kubelet.grants import Grant

_LIST = "/v1.PodResourcesLister/List"
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Request": {},
    "Response": {"pods": (1, "repeated Pod")},
    "Pod": {"name": (1, "string"), "namespace": (2, "string"), "containers": (3, "repeated Container")},
    "Container": {"resources": (2, "repeated Resource"), "claims": (5, "repeated Claim")},
    "Resource": {"name": (1, "string"), "ids": (2, "repeated string")},
    "Claim": {"name": (2, "string"), "devices": (4, "repeated Device")},
    "Device": {"cdi": (1, "repeated Cdi"), "driver": (2, "string"), "name": (4, "string")},
    "Cdi": {"name": (1, "string")},
}
"""The fields that we read, by their numbers in kubernetes/kubelet, pkg/apis/podresources/v1/api.proto."""


class NoAnswer(Exception):
    """The kubelet gave no list. The message is a clause that says why."""


def list_pods(socket: str, timeout: float) -> list[set[Grant]]:
    """Give the devices of each pod on the node, or raise `NoAnswer`."""
    try:
        pods = asyncio.run(asyncio.wait_for(_call(socket), timeout)).pods
    except TimeoutError as error:
        raise NoAnswer(f"the kubelet did not answer within {timeout:g}s") from error
    except GRPCError as error:
        raise NoAnswer(
            f"the kubelet answered {error.status.name} ({error.message or 'no reason'})"
        ) from error
    except (StreamTerminatedError, ProtocolError, ConnectionResetError, BrokenPipeError) as error:
        raise NoAnswer("the kubelet's socket broke off the call") from error
    except OSError as error:
        raise NoAnswer(f"the kubelet's socket cannot be reached ({error.strerror})") from error
    except DecodeError as error:
        raise NoAnswer("the kubelet's answer is no list of pods") from error
    return [set(_grants(pod)) for pod in pods]


async def _call(socket: str) -> Any:
    classes = _message_classes()
    async with Channel(path=socket) as channel:
        method = UnaryUnaryMethod(channel, _LIST, classes["Request"], classes["Response"])
        async with method.open() as call:
            await call.send_message(classes["Request"](), end=True)
            response = await call.recv_message()
    # Protobuf skips fields that it does not know, so some other message would read as a node without pods.
    if response is None or (response.ByteSize() and not response.pods):
        raise DecodeError
    if not all(pod.name and pod.namespace for pod in response.pods):
        raise DecodeError
    return response


def _message_classes() -> dict[str, Any]:
    """Make the classes of `_MESSAGES`. Code from protoc would tie us to the protobuf release that wrote it."""
    file = descriptor_pb2.FileDescriptorProto(name="pod_resources.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            repeated, _, kind = declared.rpartition(" ")
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind == "string":
                field.type = field.TYPE_STRING
            else:
                field.type = field.TYPE_MESSAGE
                field.type_name = kind
    return message_factory.GetMessages([file])


def _grants(pod: Any) -> Iterator[Grant]:
    for container in pod.containers:
        for resource in container.resources:
            for device_id in resource.ids:
                yield Grant(pod.namespace, pod.name, resource.name, device_id)
        for claim in container.claims:
            for device in claim.devices:
                cdi_names = " ".join(sorted(cdi.name for cdi in device.cdi))
                # Kubernetes 1.30 gives CDI names alone, such as k8s.gpu.nvidia.com/claim=UID.
                driver = device.driver or cdi_names.partition("/")[0].removeprefix("k8s.")
                yield Grant(pod.namespace, pod.name, driver, device.name, claim.name, cdi_names)
