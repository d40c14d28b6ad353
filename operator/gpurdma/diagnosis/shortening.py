"""Makes a report fit for storage, and keeps its verdict."""

import json
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Grounds, Machine
from gpurdma.model.crd import Schema, schema
from gpurdma.model.labels import labels_for
from gpurdma.model.observations import Gpu, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import clipped
from gpurdma.model.vocabulary import ROUTES

T = TypeVar("T")

ROOMY_BYTES = 36_000
"""Room for 8 GPUs with 32 timed rails. Every watcher pays for each byte, on each node."""
ROOMY_BYTES_WITH_FAULTS = 44_000
ROOMY_BYTES_IN_ALL = 46_000
"""With the agent's memory and the history. That leaves the object, with its metadata and its spec, under 48 KB."""
_NICS_WITH_COUNTERS = 4


def stored_bytes(stored: dict[str, Any]) -> int:
    """Measure an object as the API server stores it."""
    return len(json.dumps(stored, separators=(",", ":")))


def _clip(value: Any, bounds: Schema) -> Any:
    """Cut every text, list and map in a JSON value to the bounds of its schema."""
    if isinstance(value, str):
        return clipped(value, bounds.get("maxLength", len(value)))
    if isinstance(value, list):
        return [_clip(item, bounds.get("items", {})) for item in value[: bounds.get("maxItems")]]
    if isinstance(value, dict):
        of_fields = bounds.get("properties", {})
        of_other_keys = bounds.get("additionalProperties", {})
        items = list(value.items())[: bounds.get("maxProperties")]
        return {key: _clip(item, of_fields.get(key, of_other_keys)) for key, item in items}
    return value


def _one_of_each(items: Iterable[T], kind: Callable[[T], Hashable]) -> list[T]:
    """Keep the first item of each kind."""
    firsts: dict[Hashable, T] = {}
    for item in items:
        firsts.setdefault(kind(item), item)
    return list(firsts.values())


def _gist(grounds: Grounds) -> Hashable:
    """Reduce grounds to what findings are drawn from."""
    ending = (grounds.attempt.stage, grounds.attempt.error) if grounds.attempt else None
    return grounds.outcome, grounds.source, ending


def _distinct_pairs(machine: Machine, gpu: Gpu) -> list[Pair]:
    """Keep one of each set of a GPU's rails that say the same, and likewise of the ports that it misses."""

    def kind(pair: Pair) -> Hashable:
        gists = tuple(_gist(machine.pair_grounds(gpu, pair, route)) for route in ROUTES)
        nic = machine.nic(pair)
        return pair.distance, bool(pair.acs_redirect), pair.vmm is not None, nic.software, nic.network, gists

    return _one_of_each(machine.rails[gpu.pci], kind) + _one_of_each(machine.missed_ports(gpu), kind)


def _fitting_gpus(machine: Machine, most: int) -> list[Gpu]:
    """Choose the GPUs to keep. Where not all fit, one of each outcome must, since those decide the path."""

    def outcomes(gpu: Gpu) -> Hashable:
        return tuple(machine.gpu_outcomes[gpu.pci].values())

    deciding = {gpu.pci for gpu in _one_of_each(machine.gpus, outcomes)}
    return sorted(machine.gpus, key=lambda gpu: gpu.pci not in deciding)[:most]


def _with_needed_rails_first(machine: Machine, gpu: Gpu, needed: set[str], most: int) -> Gpu:
    """Order a list of rails that will be cut, so that the cut spares those whose pairs are kept."""
    if len(gpu.rail_names) <= most:
        return gpu
    spared = needed & machine.pairs[gpu.pci].keys()
    return gpu.but(rails=sorted(gpu.rail_names, key=lambda name: name not in spared))


def _without_repeats(status: Status, bounds: Schema) -> Status:
    """Drop the pairs that say what another says, and put first in each list what a cut must spare."""
    machine = Machine(status)
    gpus = _fitting_gpus(machine, bounds["gpus"]["maxItems"])
    pairs = [pair for gpu in gpus for pair in _distinct_pairs(machine, gpu)]
    needed = {pair.nic for pair in pairs}
    most_rails = bounds["gpus"]["items"]["properties"]["rails"]["maxItems"]
    gpus = [_with_needed_rails_first(machine, gpu, needed, most_rails) for gpu in gpus]
    nics = list(machine.nics.values())
    if len(nics) > bounds["nics"]["maxItems"]:
        nics.sort(key=lambda nic: nic.name not in needed)
    return status.but(gpus=gpus, nics=None if status.nics is None else nics, pairs=pairs, shortened=True)


def _conclusions(status: Status) -> tuple[object, ...]:
    """Draw the conclusions that shortening must not change."""
    judged = judge(status)
    faults = {finding.code for finding in judged.findings if finding.fault}
    return labels_for(judged), judged.evidence, judged.distance, faults


def _without_idle_counters(status: Status) -> Status:
    """Drop the NICs' error counters, but for the first few that a finding names. Nothing is judged by such totals."""
    named = {device for finding in status.findings for device in finding.devices}
    kept = [nic.name for nic in status.known_nics if nic.name in named][:_NICS_WITH_COUNTERS]
    nics = [nic if nic.name in kept else nic.but(error_counters=None) for nic in status.known_nics]
    return status if nics == status.known_nics else status.but(nics=nics, shortened=True)


def shorten(status: Status, beside: int = 0) -> Status:
    """Bring a judged status within the CRD's bounds. Its conclusions stay those of the whole.

    `beside` is the number of bytes that will be stored with it.
    """
    bounds = schema()["properties"]["status"]
    stored = status.to_json()
    faulty = any(finding.severity != "info" for finding in status.findings)
    room = ROOMY_BYTES_WITH_FAULTS if faulty else ROOMY_BYTES
    room = min(room, ROOMY_BYTES_IN_ALL - beside)
    if stored_bytes(stored) > room:
        status = _without_idle_counters(status)
        stored = status.to_json()
    if status.gpus and stored_bytes(stored) > room:
        short = _without_repeats(status, bounds["properties"])
        # Some conclusions compare every rail with the others. Then only the CRD's bounds are a reason to cut.
        if _conclusions(short) == _conclusions(status) or _clip(stored, bounds) != stored:
            stored = short.to_json()
    fitted = _clip(stored, bounds)
    if fitted != stored:
        fitted["shortened"] = True
    return Status.model_validate(fitted)
