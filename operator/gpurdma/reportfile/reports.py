"""From documents to reports: lists are opened, and foreign or cut ones are refused."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from pydantic import ValidationError

from gpurdma.model.conclusions import Conclusions
from gpurdma.model.resource import Capability, Status
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import GROUP, KIND
from gpurdma.reportfile.documents import UnreadableError, is_json, parse, read_text
from gpurdma.reportfile.truncation import lost_by_a_cut

MAX_REPORTS = 10_000
MAX_DEVICES = {"gpus": 1024, "nics": 4096}
MAX_ENTRIES = 65_536

_CONCLUSIONS = {field.alias or name for name, field in Conclusions.model_fields.items()}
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
        if isinstance(document, dict) and str(document.get("kind", "")).endswith("List"):
            document = document.get("items") or []
        if isinstance(document, list):
            yield from ((item, True) for item in document)
        else:
            yield document, False


def _is_other_kind(item: object) -> bool:
    return isinstance(item, dict) and item.get("kind", KIND) != KIND


def _foreign(document: object) -> str:
    if isinstance(document, dict) and isinstance(kind := document.get("kind"), str) and kind != KIND:
        return f"it holds a {clipped(kind, 64)}, not a {KIND}"
    return f"it is not a {KIND} report: save one with {_SAVE}"


def _report(document: object, *, several: bool) -> Capability:
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise UnreadableError(_foreign(document))
    if not str(document.get("apiVersion", f"{GROUP}/")).startswith(f"{GROUP}/"):
        raise UnreadableError(f"its apiVersion is not in the group {GROUP}")
    present = {key: value for key, value in document.items() if value is not None}
    status = present.get("status", {})
    present["status"] = _readable(status) if isinstance(status, dict) else status
    try:
        report = Capability.model_validate(present)
    except ValidationError as error:
        name = present["metadata"].get("name") if isinstance(present.get("metadata"), dict) else None
        whose = f"in the report of {clipped(str(name), 64)}, " if several and name else ""
        raise UnreadableError(whose + _first_problem(error)) from None
    # In a fleet's list, a node that has not reported yet is judged as unknown and spoils no other.
    if not several and not _has_observations(report):
        raise UnreadableError("the report has no observations: it is cut short, or no probe has run yet")
    return report


def _has_observations(report: Capability) -> bool:
    return report.status is not None and (report.status.gpus, report.status.nics) != (None, None)


def _readable(status: dict[str, Any]) -> dict[str, Any]:
    """Conclusions are made again, so those that a newer version wrote in new words can be let go."""
    for name, most in MAX_DEVICES.items():
        if isinstance(status.get(name), list) and len(status[name]) > most:
            raise UnreadableError(f"status.{name} has more than {most:,} entries")
    # Validation keeps half a kilobyte for each wrong entry.
    if _entries(status) > MAX_ENTRIES:
        raise UnreadableError(f"the lists of one report have more than {MAX_ENTRIES:,} entries")
    return {
        key: value
        for key, value in status.items()
        if value is not None and (key not in {*_CONCLUSIONS, "agent"} or _is_valid({key: value}))
    }


def _entries(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_entries, value.values()))
    return len(value) + sum(map(_entries, value)) if isinstance(value, list) else 0


def _is_valid(part: dict[str, Any]) -> bool:
    try:
        Status.model_validate(part)
    except ValidationError:
        return False
    return True


def _first_problem(error: ValidationError) -> str:
    problem = error.errors(include_url=False, include_context=False)[0]
    steps = [step for step in problem["loc"] if step not in ("int", "float")]
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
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
