"""YAML built straight from the parser's events.

`yaml.safe_load` first builds a tree of nodes many times the file's size, recurses without a limit, and
reads a PCI address such as 0000:19:00.0 as a number in base 60.
"""

import re
from dataclasses import dataclass

import yaml

from gpurdma.reportfile.documents import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY, UnreadableError

_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,19})(\.\d{1,20})?(e[-+]\d{1,3})?")


@dataclass(frozen=True)
class _Value:
    content: object
    size: int = 1
    depth: int = 0


@dataclass
class _Open:
    """A list or a mapping whose end has not come yet."""

    content: list[object] | dict[str, object]
    anchor: str | None
    began_at: int
    depth: int = 1
    key: str | None = None


class _Builder:
    def __init__(self) -> None:
        self.documents: list[object] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, _Value] = {}
        self._count = 0

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            top = self._open[-1] if self._open else None
            if top and isinstance(top.content, dict) and top.key is None:
                self._begin_entry(top, event)
            else:
                self._grow(1, 0)
                self._add(_Value(_scalar(event)), event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            content: list[object] | dict[str, object]
            content = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(content, event.anchor, self._count))
            self._grow(1, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            self._add(_Value(done.content, self._count - done.began_at, done.depth), done.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if (value := self._anchors.get(event.anchor or "")) is None:
                raise UnreadableError(f"the alias at line {_line(event)} has no finished anchor before it")
            # An alias counts as all that it stands for, which is what defuses a file of nested aliases.
            self._grow(value.size, value.depth)
            self._add(value, None)

    def _begin_entry(self, mapping: _Open, event: yaml.ScalarEvent) -> None:
        if event.value in mapping.content:
            hint = ": put a line of --- between reports" if len(self._open) == 1 else ""
            raise UnreadableError(f"the key {event.value[:64]} comes again at line {_line(event)}{hint}")
        mapping.key = event.value

    def _grow(self, size: int, depth: int) -> None:
        self._count += size
        if self._count > MAX_VALUES:
            raise UnreadableError(TOO_MANY)
        if len(self._open) + depth > MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)

    def _add(self, value: _Value, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = value
        if not self._open:
            if value.content is not None:
                self.documents.append(value.content)
            return
        parent = self._open[-1]
        parent.depth = max(parent.depth, value.depth + 1)
        if isinstance(parent.content, list):
            parent.content.append(value.content)
        elif parent.key is None:
            raise UnreadableError("it has a key that is not text, so it is not a report")
        elif parent.key == "<<":
            raise UnreadableError("it uses a YAML merge key (<<): write the fields out")
        else:
            parent.content[parent.key], parent.key = value.content, None


def _scalar(event: yaml.ScalarEvent) -> object:
    text = event.value
    if not event.implicit[0]:
        return text
    if len(text) <= 5 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[2] or number[3] else int(text)
    return text


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0


def yaml_documents(text: str) -> list[object]:
    builder = _Builder()
    try:
        for event in yaml.parse(text, _Parser):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):
            raise UnreadableError(TOO_DEEP) from None  # libyaml reads ahead, and has a limit of its own.
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        if "apiVersion" in text and line > text.rstrip().count("\n"):
            raise UnreadableError(f"it is cut short: the YAML stops at line {line}") from None
        at = error.problem_mark.index if error.problem_mark else 0
        problem = "YAML cannot be indented with tabs" if text[at : at + 1] == "\t" else error.problem
        raise UnreadableError(f"it is not valid JSON or YAML at line {line}: {problem}") from None
    except yaml.YAMLError:
        raise UnreadableError("it holds control characters, so it is not a report in JSON or YAML") from None
    return builder.documents
