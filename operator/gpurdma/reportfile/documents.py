"""From bytes to JSON or YAML documents, within limits that keep time and memory bounded."""

import codecs
import json
import re
from typing import BinaryIO

MAX_BYTES = 16 << 20
MAX_DEPTH = 32
MAX_VALUES = 500_000

TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"it holds more than {MAX_VALUES:,} values: save fewer nodes in one file"

# UTF-32 first, as its little-endian mark begins with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_BETWEEN_DOCUMENTS = re.compile(r"(?:\s|\ufeff|---)*+")


class UnreadableError(Exception):
    """The message is the cause, and follows the file's name."""


def read_text(stream: BinaryIO) -> str:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"it is larger than {MAX_BYTES >> 20} MiB: save fewer nodes in one file")
    return _unpasted(_decode(data))


def _unpasted(text: str) -> str:
    """A report copied from a ticket or a chat comes in a code fence, or indented with no-break spaces."""
    text = text.replace("\xa0", " ")
    if not re.search("^```", text, re.MULTILINE):
        return text
    parts = re.split("^```.*", text, maxsplit=1000, flags=re.MULTILINE)
    if len(parts) % 2 == 0:
        raise UnreadableError("it is cut short: a code fence is not closed")
    return "\n---\n".join(block.lstrip("\n") for block in parts[1::2] if "apiVersion" in block) or text


def is_json(text: str) -> bool:
    return re.match(r"\s*+[{\[]", text) is not None


def parse(text: str) -> list[object]:
    if is_json(text):
        return _json_documents(text)
    # Imported here, so that reading JSON does not pay for it.
    from gpurdma.reportfile.yaml_events import yaml_documents

    # A mark inside is where two saved files were joined.
    return yaml_documents(text.replace("\ufeff", ""))


def _decode(data: bytes) -> str:
    if data.startswith(_ARCHIVES):
        raise UnreadableError("it is compressed: unpack it first")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) > 1 and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    # A report's own words are ASCII. A stray byte from a Windows code page can only be in free text.
    text = data.decode(encoding or "utf-8-sig", errors="replace")
    if "\0" in text:
        raise UnreadableError("it is not text, so it is not a report in JSON or YAML")
    return text


def _json_documents(text: str) -> list[object]:
    """One document, or several one after another, as `jq` and shell loops write them."""
    # Counted before parsing, since `[[],[],...]` takes twenty times its size in memory.
    if text.count(",") + text.count("{") + text.count("[") > MAX_VALUES:
        raise UnreadableError(TOO_MANY)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=str)
    documents: list[object] = []
    position = 0
    while (position := _skip(text, position)) < len(text):
        try:
            document, position = decoder.raw_decode(text, position)
        except RecursionError:
            raise UnreadableError(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            raise UnreadableError(_json_problem(error)) from None
        except ValueError:
            raise UnreadableError("it holds a number with thousands of digits") from None
        if not isinstance(document, dict | list):
            raise UnreadableError("it has other text after the JSON")
        _check_depth(document)
        documents.append(document)
    return documents


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_DOCUMENTS.match(text, position)
    return gap.end() if gap else position


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise UnreadableError(f"the key {key[:64]} stands twice in one object")
            seen.add(key)
    return mapping


def _json_problem(error: json.JSONDecodeError) -> str:
    unclosed = error.doc.count("{") + error.doc.count("[") > error.doc.count("}") + error.doc.count("]")
    if unclosed and "\n" not in error.doc[error.pos :].strip():
        return f"it is cut short: the JSON stops at line {error.lineno}"
    return f"it is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg.lower()}"


def _check_depth(document: object) -> None:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for each in level
            if isinstance(each, dict | list)
            for child in (each.values() if isinstance(each, dict) else each)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise UnreadableError(TOO_DEEP)
