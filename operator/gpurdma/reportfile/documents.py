"""Turns a file's bytes into JSON or YAML documents."""

import io
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

import yaml

from gpurdma.reportfile import limits
from gpurdma.reportfile.limits import UnreadableError

_CHUNK = 1 << 16
_MOST_HELD_OF_A_PIPE = 64 << 20
_JSON_START = re.compile(r"\s*+[{\[]")
_JSON_ON_A_LINE = re.compile(r'^\{\s*+"', re.MULTILINE)
_BETWEEN_DOCUMENTS = re.compile(r"[\s-]*+")
_FENCE = re.compile("^```.*\n?", re.MULTILINE)
_YAML_CHARACTERS_PER_VALUE = 128
"""A long text that an alias stands for costs as much as several values."""


def read_documents(stream: IO[bytes]) -> list[object]:
    """Read every document of a file that is within the limits."""
    documents = (document for block in _blocks(_read_text(stream)) for document in _parse(block))
    found = list(islice(documents, limits.MAX_OBJECTS + 1))
    if len(found) > limits.MAX_OBJECTS:
        raise UnreadableError(limits.TOO_MANY_OBJECTS)
    return found


def _read_text(stream: IO[bytes]) -> str:
    """Decode the stream. It is read twice, so that a file past a limit is never held in memory."""
    with _seekable(stream) as file:
        if file.seek(0, io.SEEK_END) > limits.MAX_BYTES:
            raise UnreadableError(limits.TOO_LARGE)
        file.seek(0)
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        # A report's own words are ASCII. A stray byte from a Windows code page can only be in free text.
        with io.TextIOWrapper(file, encoding, errors="replace") as text:
            syntax = limits.JSON if _JSON_START.match(text.read(_CHUNK)) else limits.YAML
            text.seek(0)
            limits.check_text(iter(lambda: text.read(_CHUNK), ""), syntax)
            text.seek(0)
            return text.read()


@contextmanager
def _seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Give the stream itself, or for a pipe a copy that ends just past the limit."""
    if stream.seekable():
        yield stream
        return
    with tempfile.SpooledTemporaryFile(_MOST_HELD_OF_A_PIPE) as copy:
        while copy.tell() <= limits.MAX_BYTES and (chunk := stream.read(_CHUNK)):
            copy.write(chunk)
        yield copy


def _blocks(text: str) -> list[str]:
    """Return the code blocks that hold objects, as a ticket or a chat has them, or else the whole text."""
    if "```" not in text:
        return [text]
    parts = _FENCE.split(text, maxsplit=1000)
    if len(parts) % 2 == 0:
        raise UnreadableError("a code fence is not closed")
    return [block for block in parts[1::2] if "apiVersion" in block] or [text]


def _parse(text: str) -> Iterator[object]:
    """Yield the text's documents, and pass on the parser's own word for what is wrong."""
    try:
        if _JSON_START.match(text):
            yield from _json_documents(text)
        else:
            yield from _yaml_documents(text)
    except RecursionError:
        raise UnreadableError(limits.TOO_DEEP) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise UnreadableError(f"it is not valid JSON at {where}: {error.msg.lower()}") from None
    except yaml.MarkedYAMLError as error:
        _refuse_text_before_json(text)
        raise UnreadableError(_yaml_problem(error, text)) from None
    except yaml.YAMLError:
        raise UnreadableError("it holds control characters, so it is not a report in JSON or YAML") from None
    except ValueError:
        raise UnreadableError("it holds a number with thousands of digits") from None


def _mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Make a mapping in which no key stands twice. Both parsers would let the last of two equal keys win."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        hint = ": put a line of --- between reports" if key == "apiVersion" else ""
        raise UnreadableError(f"the key {key[:64]} stands twice in one object{hint}")
    if "<<" in mapping:
        raise UnreadableError("it uses a YAML merge key (<<): write the fields out")
    return mapping


def _json_documents(text: str) -> Iterator[object]:
    """Yield one document, or several one after another, as `jq` and shell loops write them."""
    decoder = json.JSONDecoder(object_pairs_hook=_mapping)
    position = 0
    while (gap := _BETWEEN_DOCUMENTS.match(text, position)) and gap.end() < len(text):
        if text[gap.end()] not in "{[":
            raise UnreadableError(f"it has other text after the JSON, at line {_line_at(text, gap.end())}")
        document, position = decoder.raw_decode(text, gap.end())
        yield document


def _refuse_text_before_json(text: str) -> None:
    """Name a prompt or a warning that was saved along with JSON, which the YAML parser cannot."""
    if start := _JSON_ON_A_LINE.search(text):
        line = _line_at(text, start.start())
        raise UnreadableError(f"it has other text before the JSON: remove all above line {line}") from None


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


class _Loader(yaml.CBaseLoader):
    """Loads YAML with JSON's scalars alone. The safe loader reads the PCI address 0000:19:00.0 as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        pairs = [
            (self.construct_scalar(key), self.construct_object(value, deep)) for key, value in node.value
        ]
        return _mapping(pairs)


def _json_scalar(_: _Loader, node: yaml.Node) -> object:
    written = str(node.value).lower()
    return None if written in ("", "~") else json.loads(written)


_Loader.add_implicit_resolver(
    "!json", re.compile(r"(?ai)(|~|null|true|false|-?(0|[1-9]\d*)(\.\d+)?((?-i:e)[-+]\d+)?)$"), None
)
_Loader.add_constructor("!json", _json_scalar)


def _yaml_documents(text: str) -> Iterator[object]:
    _check_depth_and_aliases(text)
    for document in yaml.load_all(text, _Loader):
        if isinstance(document, str):
            _refuse_text_before_json(text)
        if document is not None:
            yield document


def _check_depth_and_aliases(text: str) -> None:
    """Refuse YAML that is too deep, or whose aliases stand for too much.

    The loader recurses in C, and an alias costs all that it stands for once the report is validated.
    """
    values = 0
    aliased_values = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _YAML_CHARACTERS_PER_VALUE
            anchor_sizes[event.anchor] = size
            values += size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            values += 1
            if len(open_collections) > limits.MAX_DEPTH:
                raise UnreadableError(limits.TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            anchor_sizes[anchor] = values - values_before
        elif isinstance(event, yaml.AliasEvent):
            size = anchor_sizes.get(event.anchor, 1)
            values += size
            aliased_values += size
            if aliased_values > limits.MAX_ALIASED_VALUES:
                raise UnreadableError(f"its aliases stand for more than {limits.MAX_ALIASED_VALUES:,} values")


def _yaml_problem(error: yaml.MarkedYAMLError, text: str) -> str:
    if "nesting depth" in str(error.problem):
        return limits.TOO_DEEP  # libyaml reads ahead, and has a limit of its own.
    mark = error.problem_mark
    if mark is None:
        return f"it is not valid JSON or YAML: {error.problem}"
    problem = "YAML cannot be indented with tabs" if text.startswith("\t", mark.index) else error.problem
    return f"it is not valid JSON or YAML at line {mark.line + 1}: {problem}"
