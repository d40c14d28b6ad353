"""From documents to reports: lists are opened, and foreign or cut ones are refused."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpurdma.model.conclusions import Conclusions
from gpurdma.model.resource import Capability
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import GROUP, KIND
from gpurdma.reportfile.documents import is_json, parse, read_text
from gpurdma.reportfile.limits import MAX_REPORTS, UnreadableError, check_report, location
from gpurdma.reportfile.truncation import lost_by_a_cut

_CONCLUSIONS = {field.alias or name for name, field in Conclusions.model_fields.items()} | {"agent"}
_UNION_MEMBER = re.compile("(constrained-)?(int|float)")
_CONTAINERS: dict[type, str] = {dict: "an object", list: "a list"}
_SAVE = "`gpurdma probe -o json` or `kubectl get gpurdmacapability NODE -o json`"


def read_reports(stream: BinaryIO) -> list[Capability]:
    text = read_text(stream)
    documents = parse(text)
    if not documents:
        raise UnreadableError("it is empty")
    if not is_json(text) and (missing := lost_by_a_cut(documents[-1])):
        raise UnreadableError(f"it is cut short: {missing}")
    found = list(_opened(documents))
    if len(found) > MAX_REPORTS:
        raise UnreadableError(f"it holds more than {MAX_REPORTS:,} objects")
    # `kubectl get nodes,gpurdmacapabilities` lists other kinds too.
    ours = [item for item, listed in found if not (listed and _is_other_kind(item))]
    if not ours:
        raise UnreadableError(_foreign(found[0][0]) if found else "its list of reports is empty")
    reports = [_report(item, several=len(ours) > 1) for item in ours]
    if not any(map(_has_observations, reports)):
        raise UnreadableError("none of its reports has observations")
    return reports


def report_from(document: object) -> Capability:
    return _report(document, several=False)


def _opened(documents: list[object]) -> Iterator[tuple[object, bool]]:
    """Each object, and whether it stood in a list."""
    for document in documents:
        if isinstance(document, dict) and _text(document, "kind").endswith("List"):
            document = document.get("items") or []
        if isinstance(document, list):
            yield from ((item, True) for item in document)
        else:
            yield document, False


def _text(document: object, key: str) -> str:
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, str) else ""


def _is_other_kind(item: object) -> bool:
    return isinstance(item, dict) and item.get("kind", KIND) != KIND


def _foreign(document: object) -> str:
    if (kind := _text(document, "kind")) not in ("", KIND):
        return f"it holds a {clipped(kind, 64)}, not a {KIND}"
    return f"it is not a {KIND} report: save one with {_SAVE}"


def _report(document: object, *, several: bool) -> Capability:
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise UnreadableError(_foreign(document))
    if not (_text(document, "apiVersion") or f"{GROUP}/").startswith(f"{GROUP}/"):
        raise UnreadableError(f"its apiVersion is not in the group {GROUP}")
    try:
        check_report(document)
        report = _validated(document)
    except UnreadableError as error:
        name = _text(document.get("metadata"), "name")
        whose = f"in the report of {clipped(name, 64)}, " if several and name else ""
        raise UnreadableError(f"{whose}{error}") from None
    # In a fleet's list, a node that has not reported yet is judged as unknown and spoils no other.
    if not several and not _has_observations(report):
        raise UnreadableError("the report has no observations: it is cut short, or no probe has run yet")
    return report


def _has_observations(report: Capability) -> bool:
    return report.status is not None and (report.status.gpus, report.status.nics) != (None, None)


def _validated(document: dict[str, Any]) -> Capability:
    """Conclusions can be drawn again, so those that a newer version wrote in new words are let go."""
    document = {"status": {}} | _present(document)
    if isinstance(document["status"], dict):
        document["status"] = _present(document["status"])
    try:
        return Capability.model_validate(document)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False)
    for problem in problems:
        match problem["loc"]:
            case ("status", key, *_) if key in _CONCLUSIONS:
                document["status"].pop(key, None)
            case ("status", "gpus", index, "path"):
                document["status"]["gpus"][index].pop("path", None)
            case _:
                raise UnreadableError(_described(problem))
    return _validated(document)


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _described(problem: ErrorDetails) -> str:
    # A union's error ends with the name of the member that was tried.
    where = location(tuple(step for step in problem["loc"] if not _UNION_MEMBER.fullmatch(str(step))))
    if problem["type"] == "missing":
        return f"{where} is missing"
    if problem["type"] == "value_error":
        return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
    value = problem["input"]
    shown = _CONTAINERS.get(type(value)) or clipped(repr(value), 40)
    if problem["type"] == "string_type" and isinstance(value, int | float):
        return f"{where} is {shown}, and should be text: put it in quotes"
    expected = "should be an object" if problem["type"] == "model_type" else problem["msg"]
    return f"{where} is {shown}, and {expected.removeprefix('Input ')}"
