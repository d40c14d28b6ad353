import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpurdma.kube.parsing import parse, skimmer

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(VALUES, st.booleans())
def test_any_value_comes_back(value, escaped):
    assert repr(parse(json.dumps(value, ensure_ascii=escaped).encode())) == repr(value)


@pytest.mark.parametrize(
    "text",
    ['{"a":' * 300 + "1" + "}" * 300, r'"\ud800"', str(10**40), '{"a":1,"a":2}'],
    ids=["deep", "half a pair", "huge", "a key twice"],
)
def test_odd_json_reads_as_in_the_standard_library(text):
    assert parse(text) == parse(text.encode()) == json.loads(text)


@pytest.mark.parametrize("text", [b"", b'{"items":[{"a"', b"<html>", b"{} {}"])
def test_a_cut_or_foreign_answer_raises_the_error_that_callers_catch(text):
    with pytest.raises(json.JSONDecodeError):
        parse(text)


def test_skimming_drops_only_the_other_keys_of_a_status():
    def page(**more):
        item = {"metadata": {"name": "a"}, "status": {"path": {"of": ["any", "shape"]}, **more}}
        return {"kind": "List", "metadata": {"continue": "next"}, "items": [item, {"spec": {}}]}

    assert skimmer(["path", "reason"])(json.dumps(page(gpus=[1]))) == page()


@pytest.mark.parametrize(
    "text",
    [
        '{"resources":[{"name":"a"}]}',
        '{"items":null}',
        '{"items":[{"status":"text"},{"status":null}]}',
        r'{"items":[{"status":{"path":"\ud800"}}]}',
        '{"items":[{"status":{"path":' + "[" * 300 + "]" * 300 + "}}]}",
    ],
    ids=["no list", "no items", "odd status", "half a pair", "deep"],
)
def test_what_cannot_be_skimmed_is_read_whole(text):
    assert skimmer(["path"])(text) == json.loads(text)
