"""Writes a pairing as ResourceClaimTemplates, and finds the DeviceClasses that they name."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gpurdma.claims.pairing import Choice, NoClaimError, Pair, Pairing

Manifest = dict[str, Any]

_LONGEST_EXPRESSION = 10 * 1024
_WITHOUT_EXACTLY = ("v1beta1", "v1alpha3")
"""The versions in which a request has its fields beside its name."""


def _quoted(text: str) -> str:
    """Makes a string of CEL, the selectors' language. Only printable ASCII stays as it is, but for the quote and \\."""
    escaped = re.sub(r"[^ -~]|['\\]", lambda found: f"\\U{ord(found[0]):08x}", text)
    return f"'{escaped}'"


def expression(choice: Choice) -> str:
    """Writes a choice in CEL. It first asks whether the attribute is there, as one error would stop the scheduler."""
    domain, _, name = choice.attribute.partition("/")
    attributes = f"device.attributes[{_quoted(domain)}]"
    values = ", ".join(map(_quoted, choice.values))
    written = f"{_quoted(name)} in {attributes} && {attributes}[{_quoted(name)}] in [{values}]"
    if len(written) > _LONGEST_EXPRESSION:
        raise NoClaimError(
            f"{len(choice.values):,} values of {choice.attribute} are more than a selector holds: select fewer nodes"
        )
    return written


def class_for(driver: str, classes: Iterable[Manifest]) -> str | None:
    """Names the DeviceClass to claim a driver's devices by.

    A driver's own has the driver's name. Of the others, only the scheduler can tell what a selector admits, so one
    is taken only if it asks for the driver, and at most for RDMA besides.
    """
    terms = {one["metadata"]["name"]: _terms(one) for one in classes}
    if driver in terms:
        return driver
    of_driver = {f"device.driver=={_quoted(driver)}"}
    with_rdma = of_driver | {f"device.attributes[{_quoted(driver)}].rdma"}
    plain = (name for wanted in (of_driver, with_rdma) for name in sorted(terms) if terms[name] == wanted)
    return next(plain, None)


def _terms(device_class: Manifest) -> set[str]:
    """Gives all that a class asks of a device, in one spelling. A class that configures its devices gives nothing."""
    spec = device_class["spec"]
    if spec.get("config"):
        return set()
    expressions = "&&".join(one.get("cel", {}).get("expression", "") for one in spec.get("selectors") or [])
    bare = re.sub(r"\s", "", expressions).replace('"', "'")
    return {term.removesuffix("==true") for term in bare.split("&&")}


def new_class(driver: str, api_version: str) -> Manifest:
    """Makes a DeviceClass for all of a driver's devices."""
    return {
        "apiVersion": api_version,
        "kind": "DeviceClass",
        "metadata": {"name": f"gpurdma.{driver.lower()}"},
        "spec": {"selectors": [{"cel": {"expression": f"device.driver == {_quoted(driver)}"}}]},
    }


def templates(pairing: Pairing, name: str, api_version: str, classes: Mapping[str, str]) -> list[Manifest]:
    """Makes a template for each pair. `classes` has the name of each driver's DeviceClass."""

    def template(pair: Pair) -> Manifest:
        devices: Manifest = {
            "requests": [
                _request("gpu", classes[pairing.gpu_driver], pair.gpus, api_version),
                _request("nic", classes[pairing.nic_driver], pair.nics, api_version),
            ]
        }
        if pairing.attribute:
            devices["constraints"] = [{"matchAttribute": pairing.attribute}]
        return {
            "apiVersion": api_version,
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": name if pair.number is None else f"{name}-{pair.number}"},
            "spec": {"spec": {"devices": devices}},
        }

    return [template(pair) for pair in pairing.pairs]


def _request(name: str, device_class: str, choice: Choice | None, api_version: str) -> Manifest:
    """Asks for one device."""
    wanted: Manifest = {"deviceClassName": device_class}
    if choice:
        wanted["selectors"] = [{"cel": {"expression": expression(choice)}}]
    if api_version.endswith(_WITHOUT_EXACTLY):
        return {"name": name, **wanted}
    return {"name": name, "exactly": wanted}
