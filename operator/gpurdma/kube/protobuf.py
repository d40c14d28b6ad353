"""Nodes as protobuf. As JSON, each change to one costs the API server several times as much to send.

Only the fields below are read, and they come out as they would from JSON. Their numbers are those of
Kubernetes' `generated.proto` files, which never change.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from gpurdma.kube.client import Json

PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_LENGTH = 4
"""The bytes that precede each event of a watch."""

_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "Envelope": {"type": (1, "TypeMeta"), "raw": (2, "bytes")},
    "TypeMeta": {"kind": (2, "string")},
    "WatchEvent": {"type": (1, "string"), "object": (2, "RawExtension")},
    "RawExtension": {"raw": (1, "bytes")},
    # Free text is bytes, as nothing makes a kubelet's UTF-8 valid.
    "Status": {"message": (3, "bytes"), "code": (6, "int32")},
    "NodeList": {"metadata": (1, "ListMeta"), "items": (2, "Node[]")},
    "ListMeta": {"version": (2, "string"), "token": (3, "string")},
    "Node": {"metadata": (1, "ObjectMeta"), "spec": (2, "NodeSpec"), "status": (3, "NodeStatus")},
    "ObjectMeta": {
        "name": (1, "string"),
        "uid": (5, "string"),
        "version": (6, "string"),
        "created": (8, "Time"),
        "labels": (11, "Label[]"),
    },
    "Label": {"key": (1, "string"), "value": (2, "string")},
    "NodeSpec": {"taints": (5, "Taint[]")},
    "Taint": {"key": (1, "string"), "added": (4, "Time")},
    "NodeStatus": {"info": (7, "NodeSystemInfo")},
    "NodeSystemInfo": {"boot_id": (3, "bytes")},
    "Time": {"seconds": (1, "int64")},
}


def _message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="nodes.proto")
    for message, fields in _SCHEMA.items():
        add = file.message_type.add(name=message).field.add
        for name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind in _SCHEMA:
                add(name=name, number=number, label=label, type=field.TYPE_MESSAGE, type_name=f".{kind}")
            else:
                add(name=name, number=number, label=label, type=field.Type.Value(f"TYPE_{kind.upper()}"))
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_MESSAGES = _message_classes()


class BadProtobuf(ValueError):
    pass


def decode(body: bytes) -> Json:
    """A Node, a list of them, or the Status of a failure."""
    if not body.startswith(_MAGIC):
        raise BadProtobuf("the answer is not Kubernetes' protobuf")
    envelope = _read("Envelope", body[len(_MAGIC) :])
    if (kind := envelope.type.kind) not in _AS_JSON:
        raise BadProtobuf(f"the answer is of the unexpected kind {kind[:64]!r}")
    return _AS_JSON[kind](_read(kind, envelope.raw))


def split_events(stream: bytes) -> tuple[list[Json], bytes]:
    """The whole events at the start of a watch's bytes, and the rest."""
    events, start = [], 0
    while (end := start + _LENGTH + int.from_bytes(stream[start : start + _LENGTH])) <= len(stream):
        event = _read("WatchEvent", stream[start + _LENGTH : end])
        events.append({"type": event.type, "object": decode(event.object.raw)})
        start = end
    return events, stream[start:]


def _read(kind: str, raw: bytes) -> Any:
    try:
        return _MESSAGES[kind].FromString(raw)
    except DecodeError as error:
        raise BadProtobuf(f"the answer's {kind} is cut or damaged") from error


def _node(node: Any) -> Json:
    metadata = node.metadata
    return {
        "metadata": {
            "name": metadata.name,
            "uid": metadata.uid,
            "resourceVersion": metadata.version,
            "creationTimestamp": _stamp(metadata.created),
            "labels": {label.key: label.value for label in metadata.labels},
        },
        "spec": {
            "taints": [{"key": taint.key, "timeAdded": _stamp(taint.added)} for taint in node.spec.taints]
        },
        "status": {"nodeInfo": {"bootID": node.status.info.boot_id.decode(errors="replace")}},
    }


def _node_list(page: Any) -> Json:
    metadata = {"resourceVersion": page.metadata.version, "continue": page.metadata.token}
    return {"metadata": metadata, "items": [_node(node) for node in page.items]}


def _status(status: Any) -> Json:
    return {"code": status.code or 500, "message": status.message.decode(errors="replace")}


def _stamp(time: Any) -> str | None:
    try:
        return datetime.fromtimestamp(time.seconds, UTC).isoformat() if time.seconds else None
    except (OSError, OverflowError, ValueError):  # Whoever sets a taint may give it any year.
        return None


_AS_JSON: dict[str, Callable[[Any], Json]] = {"Node": _node, "NodeList": _node_list, "Status": _status}
