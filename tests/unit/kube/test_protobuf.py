import pytest

from gpurdma.kube.protobuf import BadProtobuf, decode, split_events
from tests.lab.wire import envelope, event, message, status


def node(name=b"a", boot_id=b"boot", added=86400):
    taint = message({1: b"starting", 4: message({1: added})})
    parts = {1: message({1: name}), 2: message({5: taint}), 3: message({7: message({3: boot_id})})}
    return envelope("Node", message({**parts, 99: b"from a newer version"}))


def test_a_watch_may_arrive_cut_anywhere():
    stream = event("ADDED", node(b"a\n")) + event("ERROR", status(410, "gone"))
    whole = [
        {"type": "ADDED", "object": decode(node(b"a\n"))},
        {"type": "ERROR", "object": {"code": 410, "message": "gone"}},
    ]
    for cut in range(len(stream) + 1):
        first, pending = split_events(stream[:cut])
        second, rest = split_events(pending + stream[cut:])
        assert (first + second, rest) == (whole, b"")


def test_a_boot_id_that_is_not_utf8_stays_text():
    assert decode(node(boot_id=b"a\xff"))["status"]["nodeInfo"]["bootID"] == "a\ufffd"


@pytest.mark.parametrize(
    ("added", "stamp"),
    [(86400, "1970-01-02T00:00:00+00:00"), (10**12, None), (2**62, None), (-(2**62), None)],
)
def test_a_taint_of_any_year_is_read(added, stamp):
    assert decode(node(added=added))["spec"]["taints"] == [{"key": "starting", "timeAdded": stamp}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not Kubernetes' protobuf"),
        (b"<html>", "not Kubernetes' protobuf"),
        (node()[:-3], "Envelope is cut or damaged"),
        (envelope("NodeList", b"\x12\x7f"), "NodeList is cut or damaged"),
        (envelope("Pod", b""), "unexpected kind 'Pod'"),
    ],
)
def test_a_cut_or_foreign_answer_is_refused(body, cause):
    with pytest.raises(BadProtobuf, match=cause):
        decode(body)
