"""Kubernetes' protobuf written by hand, for what a real API server cannot be made to send."""


def message(fields: dict[int, bytes | int]) -> bytes:
    encoded = b""
    for number, value in fields.items():
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value % 2**64)
        else:
            encoded += _varint(number << 3 | 2) + _varint(len(value)) + value
    return encoded


def envelope(kind: str, body: bytes) -> bytes:
    return b"k8s\0" + message({1: message({1: b"v1", 2: kind.encode()}), 2: body})


def status(code: int, text: str) -> bytes:
    return envelope("Status", message({2: b"Failure", 3: text.encode(), 6: code}))


def event(kind: str, subject: bytes) -> bytes:
    body = message({1: kind.encode(), 2: message({1: subject})})
    return len(body).to_bytes(4) + body


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
