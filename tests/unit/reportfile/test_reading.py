import codecs
import io
import json
import re
import tracemalloc
from contextlib import suppress

import pytest
import yaml

from gpurdma.diagnosis.judge import judge
from gpurdma.model.resource import Capability
from gpurdma.reportfile.limits import MAX_BYTES, UnreadableError
from gpurdma.reportfile.reports import read_reports
from tests.lab.reports import example

REPORT = Capability(metadata={"name": "gpu-1"}, status=example("peermem", gpus=2))
DATA = REPORT.to_json()
JSON = json.dumps(DATA, indent=2) + "\n"
YAML = yaml.safe_dump(DATA, sort_keys=False)
KUBECTL_YAML = yaml.safe_dump(DATA)
LIST = {"apiVersion": "v1", "items": [DATA, json.loads(JSON)], "kind": "List", "metadata": {}}


def read(content):
    return read_reports(io.BytesIO(content if isinstance(content, bytes) else content.encode()))


def with_status(**changes):
    return json.dumps(DATA | {"status": DATA["status"] | changes})


ENCODINGS = {
    "plain": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "pasted into a ticket": lambda text: f"Ours:\n```yaml\n{text}```\nIdeas?\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("text", [JSON, YAML, KUBECTL_YAML], ids=["json", "yaml", "kubectl"])
def test_every_encoding_gives_the_same_report(text, encode):
    assert read(encode(text)) == [REPORT]


SEVERAL = {
    "JSON List": json.dumps(LIST),
    "YAML List": yaml.safe_dump(LIST),
    "List with a Node": json.dumps(LIST | {"items": [{"kind": "Node"}, DATA, DATA]}),
    "array": json.dumps([DATA, DATA]),
    "JSON stream": JSON + JSON,
    "documents": f"---\n{YAML}---\n{KUBECTL_YAML}---\n",
    "two code fences": f"Before:\n```json\n{JSON}```\nAfter:\n```\n{YAML}```",
    "every page": json.dumps(LIST | {"items": [DATA], "metadata": {"continue": "a"}})
    + json.dumps(LIST | {"items": [DATA]}),
}


@pytest.mark.parametrize("text", SEVERAL.values(), ids=SEVERAL)
def test_lists_and_several_documents(text):
    assert read(text) == [REPORT, REPORT]


def test_a_node_that_has_not_reported_is_unknown_and_spoils_no_other():
    waiting = {"apiVersion": DATA["apiVersion"], "kind": DATA["kind"], "metadata": {"name": "new"}}
    reports = read(yaml.safe_dump(LIST | {"items": [DATA, waiting]}))
    assert [judge(report.status).path for report in reports] == ["peermem", "unknown"]


def test_an_unquoted_pci_address_stays_text():
    text = YAML.replace("'0000:13:00.0'", "0000:13:00.0")
    assert text != YAML
    assert read(text) == [REPORT]


def test_a_newer_versions_fields_and_conclusions_do_not_block_reading():
    text = with_status(
        path="nvlink",
        findings=[{"code": "X", "severity": "fatal"}],
        agent=[],
        fabric={"a": 1},
        gpus=[gpu | {"path": "nvlink"} for gpu in DATA["status"]["gpus"]],
    )
    (report,) = read(text.replace("v1alpha1", "v1beta1"))
    assert judge(report.status).to_json() == DATA["status"] | {"fabric": {"a": 1}}


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
REFUSED = {
    "nothing": ("", "it is empty"),
    "only a comment": ("# saved\n---\n", "it is empty"),
    "empty List": ('{"kind": "List", "items": []}', "list of reports is empty"),
    "another kind": ("apiVersion: v1\nkind: Pod\n", "holds a Pod"),
    "a list of another kind": ('{"kind": "List", "items": [{"kind": "Node"}]}', "holds a Node"),
    "a table": ("NAME   PATH\ngpu-1  dmabuf\n", "not a GpuRdmaCapability report: save one with"),
    "another group": (JSON.replace("gpurdma.io/", "example.com/"), "apiVersion"),
    "gzip": (b"\x1f\x8b\x08\x00", "compressed"),
    "binary": (b"\x7fELF\x02\x01\x00\x00", "not text"),
    "no observations": (json.dumps(DATA | {"status": {"path": "dmabuf"}}), "observations are missing"),
    "joined without a separator": (YAML + YAML, "put a line of --- between"),
    "tabs": (YAML.replace("\n  ", "\n\t"), "line 4: YAML cannot be indented with tabs"),
    "open fence": (f"```\n{YAML}", "code fence is not closed"),
    "repeated key": ('{"kind": 1, "kind": 2}', "kind stands twice"),
    "wrong value": (JSON.replace('"PIX"', '"NEAR"'), "status.pairs[0].distance is 'NEAR', and should be"),
    "number for text": (YAML.replace("'56.1'", "56.1"), "status.host.rdmaCore is 56.1, and should be text"),
    "a GPU twice": (with_status(gpus=DATA["status"]["gpus"] * 2), "status: GPU 0000:13:00.0 is listed 2"),
    "broken JSON": (JSON.replace('"kind"', "kind"), "not valid JSON at line 3"),
    "long number": ('{"a": ' + "1" * 5000 + "}", "thousands of digits"),
    "400 digits": (JSON.replace(": 400", ": " + "9" * 400), "nics[0].gbps is a number of over 19 digits"),
    "400 digits in YAML": (YAML.replace(": 400", ": -" + "9" * 400), "gbps is a number of over 19 digits"),
    "5,000 digits in YAML": (YAML.replace(": 400", ": " + "9" * 5000), "thousands of digits"),
    "400 digits in quotes": (JSON.replace(": 400", f': "{"9" * 400}"'), "gbps is a number of over 19 digits"),
    "a large exponent": (JSON.replace(": 131072", ": 1e300"), "bar1MiB is a number of over 19 digits"),
    "NaN": (JSON.replace(": 400", ": NaN"), "status.nics[0].gbps is not a finite number"),
    "NaN in quotes": (JSON.replace(": 400", ': "NaN"'), "gbps is 'NaN', and should be"),
    "NaN in YAML": (YAML.replace(": 400", ": .nan"), "gbps is '.nan', and should be"),
    "NaN in a newer field": (with_status(fabric=[float("nan")]), "status.fabric[0] is not a finite number"),
    "infinity": (JSON.replace(": 400", ": 1e999"), "gbps is not a finite number"),
    "a surrogate in a key": (with_status(**{"a\ud800": 1}), "status has a key with a lone surrogate"),
    "a surrogate in a name": (JSON.replace("gpu-1", "\\udc00"), "metadata.name has a lone surrogate"),
    "a surrogate in YAML": (YAML.replace("gpu-1", '"\\udc00"'), "line 4: found invalid Unicode"),
    "a merge key": ("a: &a {b: 1}\nc: {<<: *a}", "merge key"),
    "a list as a key": ("? [a]\n: 1", "not valid JSON or YAML at line 1"),
    "a matrix of millions": (
        with_status(
            gpus=[{"pci": str(n)} for n in range(1024)], nics=[{"name": str(n)} for n in range(4096)]
        ),
        "1,024 GPUs and 4,096 NICs make more than 65,536 pairs",
    ),
    "deep JSON": ("[" * 100_000, "nested more than 32"),
    "JSON just too deep": (with_status(fabric=json.loads("[" * 31 + "]" * 31)), "nested more than 32"),
    "deep YAML": ("a: " + "[" * 100_000, "nested more than 32"),
    "deep by aliases": (
        f"{YAML}a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
        "nested",
    ),
    "alias bomb": (BOMB, "its aliases stand for more than 1,000,000 values"),
    "aliases of long text": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 1000}]", "its aliases stand for more"),
    "alias in itself": ("a: &a [*a]", "recursive"),
    "one page": (json.dumps(LIST | {"metadata": {"continue": "a"}}), "one page of a longer list"),
    "JSON after a prompt": (
        f"$ kubectl get capability -o json\n{JSON}",
        "before the JSON: remove all above line 2",
    ),
    "JSON after a warning": (f"Warning: v1alpha1 is deprecated\n{JSON}", "other text before the JSON"),
    "a line of JSON after a prompt": ('$ jq -c . saved\n{"kind":"List"}', "other text before the JSON"),
    "JSON before a prompt": (f"{JSON}$ ", "other text after the JSON"),
    "JSON that was cut": (JSON[:200], "not valid JSON at line"),
    "a long text": (with_status(host={"kernel": "x" * (2 << 20)}), "status.host.kernel is longer than"),
    "many documents": ("{}" * 20_000, "more than 10,000 objects"),
    "many GPUs": (with_status(gpus=[{}] * 2000), "status.gpus has more than 1,024"),
    "many wrong rails": (
        with_status(gpus=[{"pci": "a", "rails": [0] * 400_000}]),
        "more than 65,536 entries",
    ),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_is_no_report_is_refused_with_its_cause_in_bounded_memory(content, cause):
    stream = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableError, match=re.escape(cause)):
            read_reports(stream)
        assert tracemalloc.get_traced_memory()[1] < 2 * len(content) + (32 << 20)
    finally:
        tracemalloc.stop()


def test_a_file_beyond_the_size_limit(tmp_path):
    with (tmp_path / "sparse").open("w+b") as stream:
        stream.truncate(MAX_BYTES + 1)
        with pytest.raises(UnreadableError, match="larger than 512 MiB"):
            read_reports(stream)


ITEM = b'{"apiVersion": "gpurdma.io/v1alpha1", "kind": "GpuRdmaCapability", "status": {"gpus": [%b]}},'
PAST_A_LIMIT = {
    "empty objects": (b"", b"{}", 15_000_000, "values in one object"),
    "a list of them": (b"[", b"{},", 7_000_000, "values in one object"),
    "a YAML list of them": (b"", b"- {}\n", 2_000_000, "values in one object"),
    "one text": (b'{"a": "', b"x", 40 << 20, "MiB in one object"),
    "reports": (b"[", ITEM % (b" " * 1000), 10_100, "more than 10,000 objects"),
    "other objects": (b"[", b'{"apiVersion": "v1", "kind": "Pod"},', 300_000, "more than 10,000 objects"),
    "values": (b"[", ITEM % (b"0," * 10_000), 1_700, "more than 16,000,000 values"),
    "YAML values": (b"", b"- apiVersion: v1\n" + b"  a:\n" * 1000, 3_300, "save it as JSON"),
}


@pytest.mark.parametrize(("start", "piece", "times", "cause"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_file_past_a_limit_is_never_held_in_memory(start, piece, times, cause):
    stream = io.BytesIO(start + piece * times)
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableError, match=cause):
            read_reports(stream)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_fleet_of_512_nodes_with_32_nics_opens():
    report = REPORT.but(status=example("dmabuf", gpus=8, nics_per_gpu=4)).to_json()
    items = ",".join([json.dumps(report, indent=6)] * 512)
    assert len(items) > 20 << 20
    assert len(read(f'{{"kind": "List", "items": [{items}]}}')) == 512


CUT = {
    "json": JSON,
    "yaml": YAML,
    "kubectl": KUBECTL_YAML,
    "list": yaml.safe_dump(LIST),
    "documents": f"{YAML}---\n{YAML}",
}


@pytest.mark.parametrize("text", CUT.values(), ids=CUT)
def test_a_file_cut_anywhere_is_refused_or_gives_no_other_verdict(text):
    line_ends = [match.end() for match in re.finditer("\n", text)]
    paths = set()
    for end in [*line_ends, *range(1, len(text), 29)]:
        with suppress(UnreadableError):
            paths |= {judge(report.status).path for report in read(text[:end])}
    assert "peermem" in paths
    assert paths <= {"peermem", "unknown"}
