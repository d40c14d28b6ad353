"""Turns documents into reports: lists are opened, and whatever is no report is refused."""

import re
from collections.abc import Callable
from typing import IO, Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpurdma.model.conclusions import Conclusions
from gpurdma.model.resource import Capability
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import GROUP, KIND
from gpurdma.reportfile import limits
from gpurdma.reportfile.documents import read_documents
from gpurdma.reportfile.limits import UnreadableError

_CONCLUSIONS = {field.alias or name for name, field in Conclusions.model_fields.items()}
_UNION_MEMBER = re.compile("(constrained-)?(int|float)")
_CONTAINERS: dict[type, str] = {dict: "an object", list: "a list"}
_HOW_TO_SAVE = "`gpurdma probe -o json` or `kubectl get gpurdmacapability NODE -o json`"
_NO_OBSERVATIONS = "observations are missing: the report is incomplete, or no probe has run yet"

OnUnknownVerdict = Callable[[str, str], None]
"""Is given the name of a node whose stored verdict was let go, and what in it this version does not know."""


def _ignore(node: str, unknown: str) -> None:
    """Take no note of an unknown verdict."""


def read_reports(stream: IO[bytes], on_unknown_verdict: OnUnknownVerdict = _ignore) -> list[Capability]:
    """Read at least one report from a file."""
    documents = read_documents(stream)
    if not documents:
        raise UnreadableError("it is empty")
    _refuse_missing_pages(documents[-1])
    objects = _our_objects(documents)
    if len(objects) == 1:
        return [report_from(objects[0], on_unknown_verdict)]
    # A node that has not reported yet is judged as unknown, and spoils no other.
    reports = [_report_among_several(each, on_unknown_verdict) for each in objects]
    if not any(map(_has_observations, reports)):
        raise UnreadableError("observations are missing from all of its reports")
    return reports


def report_from(document: object, on_unknown_verdict: OnUnknownVerdict = _ignore) -> Capability:
    """Validate one report, which must have observations."""
    report = _report(document, on_unknown_verdict)
    if not _has_observations(report):
        raise UnreadableError(_NO_OBSERVATIONS)
    return report


def _refuse_missing_pages(last_document: object) -> None:
    """Refuse a list that the API server would have continued, since it would pass for a smaller fleet."""
    if _text(_field(last_document, "metadata"), "continue"):
        raise UnreadableError(
            "it is one page of a longer list, as metadata.continue shows: save the whole with "
            "`kubectl get gpurdmacapabilities -o json`"
        )


def _our_objects(documents: list[object]) -> list[object]:
    """Open the lists, and leave out their other kinds, as `kubectl get nodes,gpurdmacapabilities` saves."""
    ours: list[object] = []
    others: list[object] = []
    for document in documents:
        items = _items(document)
        if items is None:
            ours.append(document)
            continue
        if len(ours) + len(others) + len(items) > limits.MAX_OBJECTS:
            raise UnreadableError(limits.TOO_MANY_OBJECTS)
        for item in items:
            if isinstance(item, dict) and item.get("kind", KIND) != KIND:
                others.append(item)
            else:
                ours.append(item)
    if not ours:
        raise UnreadableError(_why_no_report(others[0]) if others else "its list of reports is empty")
    return ours


def _items(document: object) -> list[object] | None:
    """Return the items of a List or of a bare array, or None for any other document."""
    if _text(document, "kind").endswith("List"):
        document = _field(document, "items") or []
    return document if isinstance(document, list) else None


def _field(document: object, key: str) -> object:
    return document.get(key) if isinstance(document, dict) else None


def _text(document: object, key: str) -> str:
    value = _field(document, key)
    return value if isinstance(value, str) else ""


def _name(document: object) -> str:
    return clipped(_text(_field(document, "metadata"), "name"), 253)


def _why_no_report(document: object) -> str:
    kind = _text(document, "kind")
    if kind not in ("", KIND):
        return f"it holds a {clipped(kind, 64)}, not a {KIND}"
    if not kind and _text(document, "apiVersion"):
        return "its kind is missing"
    return f"it is not a {KIND} report: save one with {_HOW_TO_SAVE}"


def _report_among_several(document: object, on_unknown_verdict: OnUnknownVerdict) -> Capability:
    """Validate one report of a list, and name its node in an error."""
    try:
        return _report(document, on_unknown_verdict)
    except UnreadableError as error:
        if name := _name(document):
            raise UnreadableError(f"in the report of {name}, {error}") from None
        raise


def _report(document: object, on_unknown_verdict: OnUnknownVerdict) -> Capability:
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise UnreadableError(_why_no_report(document))
    api_version = _text(document, "apiVersion")
    if api_version and not api_version.startswith(f"{GROUP}/"):
        raise UnreadableError(f"its apiVersion is not in the group {GROUP}")
    limits.check_report(document)
    limits.require_spare_memory()
    return _validated(document, on_unknown_verdict)


def _has_observations(report: Capability) -> bool:
    """Say whether the report lists devices, or says itself why it does not."""
    status = report.status
    if status is None:
        return False
    return (
        status.gpus is not None or status.nics is not None or bool(status.refusal or status.host.scan_error)
    )


def _validated(document: dict[str, Any], on_unknown_verdict: OnUnknownVerdict) -> Capability:
    """Validate a report, and let go of what a newer version wrote in new words and we can do without.

    Conclusions can be drawn again. Where one is let go the path goes too, so that no reader takes the rest for whole.
    """
    document = {"status": {}} | _without_nulls(document)
    if isinstance(document["status"], dict):
        document["status"] = _without_nulls(document["status"])
    try:
        return Capability.model_validate(document)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False)
    status = document["status"]
    unknown = []
    for problem in problems:
        match problem["loc"]:
            case ("status", "agent", *_):
                status.pop("agent", None)
            case ("status", "gpus", index, "path"):
                status["gpus"][index].pop("path", None)
            case ("status", key, *_) if key in _CONCLUSIONS:
                status.pop(key, None)
                status.pop("path", None)
                unknown.append(f"{_where(problem)} is {_shown(problem['input'])}")
            case _:
                raise UnreadableError(_described(problem))
    if unknown:
        on_unknown_verdict(_name(document), unknown[0])
    return _validated(document, on_unknown_verdict)


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _where(problem: ErrorDetails) -> str:
    # A union's error ends with the name of the member that was tried.
    return limits.location(tuple(step for step in problem["loc"] if not _UNION_MEMBER.fullmatch(str(step))))


def _shown(value: object) -> str:
    return _CONTAINERS.get(type(value)) or clipped(repr(value), 40)


def _described(problem: ErrorDetails) -> str:
    """Put one of pydantic's errors into a sentence."""
    where = _where(problem)
    value = problem["input"]
    if problem["type"] == "missing":
        return f"{where} is missing"
    if problem["type"] == "value_error":
        return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
    if problem["type"] == "string_type" and isinstance(value, int | float):
        return f"{where} is {_shown(value)}, and should be text: put it in quotes"
    if problem["type"] == "model_type":
        return f"{where} is {_shown(value)}, and should be an object"
    return f"{where} is {_shown(value)}, and {problem['msg'].removeprefix('Input ')}"
