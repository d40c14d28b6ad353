"""From bytes to JSON or YAML documents."""

import json
import re
from collections import Counter
from typing import Any, BinaryIO

import yaml

from gpurdma.reportfile import limits
from gpurdma.reportfile.limits import UnreadableError

_NEXT_DOCUMENT = re.compile(r"[^\s\ufeff-]|\Z")


def read_text(stream: BinaryIO) -> str:
    data = stream.read(limits.MAX_BYTES + 1)
    if len(data) > limits.MAX_BYTES:
        raise UnreadableError(f"it is larger than {limits.MAX_BYTES >> 20} MiB: save fewer nodes in one file")
    # A report's own words are ASCII. A stray byte from a Windows code page can only be in free text.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise UnreadableError("it is not text. If it is compressed, unpack it first")
    return _unpasted(text)


def _unpasted(text: str) -> str:
    """A report copied from a ticket or a chat comes in a code fence, or indented with no-break spaces."""
    text = text.replace("\xa0", " ")
    if "```" not in text:
        return text
    parts = re.split("^```.*", text, maxsplit=1000, flags=re.MULTILINE)
    if len(parts) % 2 == 0:
        raise UnreadableError("it is cut short: a code fence is not closed")
    return "\n---\n".join(block.lstrip("\n") for block in parts[1::2] if "apiVersion" in block) or text


def is_json(text: str) -> bool:
    return re.match(r"\s*+[{\[]", text) is not None


def parse(text: str) -> list[object]:
    try:
        # A byte-order mark inside is where two saved files were joined.
        return _json_documents(text) if is_json(text) else _yaml_documents(text.replace("\ufeff", ""))
    except RecursionError:
        raise UnreadableError(limits.TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise UnreadableError(_json_problem(error)) from None
    except yaml.MarkedYAMLError as error:
        raise UnreadableError(_yaml_problem(error, text)) from None
    except yaml.YAMLError:
        raise UnreadableError("it holds control characters, so it is not a report in JSON or YAML") from None
    except ValueError:
        raise UnreadableError("it holds a number with thousands of digits") from None


def _mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Both parsers would let the last of two equal keys win."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        hint = ": put a line of --- between reports" if key == "apiVersion" else ""
        raise UnreadableError(f"the key {key[:64]} stands twice in one object{hint}")
    if "<<" in mapping:
        raise UnreadableError("it uses a YAML merge key (<<): write the fields out")
    return mapping


def _json_documents(text: str) -> list[object]:
    """One document, or several one after another, as `jq` and shell loops write them."""
    # Counted before parsing, since `[[],[],...]` takes twenty times its size in memory.
    if sum(map(text.count, ",{[")) > limits.MAX_JSON_VALUES:
        raise UnreadableError(f"it holds more than {limits.MAX_JSON_VALUES:,} values: save fewer nodes")
    decoder = json.JSONDecoder(object_pairs_hook=_mapping)
    documents: list[object] = []
    end = 0
    while (start := _NEXT_DOCUMENT.search(text, end)) and start[0]:
        if start[0] not in "{[":
            raise UnreadableError("it has other text after the JSON")
        document, end = decoder.raw_decode(text, start.start())
        documents.append(document)
    return documents


def _json_problem(error: json.JSONDecodeError) -> str:
    unclosed = sum(map(error.doc.count, "{[")) > sum(map(error.doc.count, "}]"))
    if unclosed and "\n" not in error.doc[error.pos :].strip():
        return f"it is cut short: the JSON stops at line {error.lineno}"
    return f"it is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg.lower()}"


class _Loader(yaml.CBaseLoader):
    """YAML with JSON's scalars alone. The safe loader reads the PCI address 0000:19:00.0 as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _mapping([(self.construct_scalar(k), self.construct_object(v, deep)) for k, v in node.value])


_Loader.add_implicit_resolver(
    "!json", re.compile(r"(?ai)(|~|null|true|false|-?(0|[1-9]\d*)(\.\d+)?((?-i:e)[-+]\d+)?)$"), None
)
_Loader.add_constructor("!json", lambda _, node: json.loads(str(node.value).lower().strip("~") or "null"))


def _yaml_documents(text: str) -> list[object]:
    _check_yaml_size(text)
    return [document for document in yaml.load_all(text, _Loader) if document is not None]


def _check_yaml_size(text: str) -> None:
    """The loader recurses in C, and an alias costs all that it stands for once the report is validated."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 128
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, began = opened.pop()
            sizes[anchor] = count - began
        elif isinstance(event, yaml.NodeEvent):
            count += sizes.get(event.anchor, 1)
        if len(opened) > limits.MAX_DEPTH:
            raise UnreadableError(limits.TOO_DEEP)
        if count > limits.MAX_YAML_NODES:
            raise UnreadableError(
                f"it holds more than {limits.MAX_YAML_NODES:,} keys and values: save it as JSON"
            )


def _yaml_problem(error: yaml.MarkedYAMLError, text: str) -> str:
    line, at = (error.problem_mark.line + 1, error.problem_mark.index) if error.problem_mark else (0, 0)
    if "nesting depth" in str(error.problem):
        return limits.TOO_DEEP  # libyaml reads ahead, and has a limit of its own.
    if "apiVersion" in text and line > text.rstrip().count("\n"):
        return f"it is cut short: the YAML stops at line {line}"
    problem = "YAML cannot be indented with tabs" if text[at : at + 1] == "\t" else error.problem
    return f"it is not valid JSON or YAML at line {line}: {problem}"
