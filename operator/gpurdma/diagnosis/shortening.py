"""Makes a report fit for storage, and keeps its verdict."""

import json
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine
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


def _clip(value: Any, bounds: Schema) -> Any:
    if isinstance(value, str):
        return clipped(value, bounds.get("maxLength", len(value)))
    if isinstance(value, list):
        return [_clip(item, bounds.get("items", {})) for item in value[: bounds.get("maxItems")]]
    if isinstance(value, dict):
        fields, others = bounds.get("properties", {}), bounds.get("additionalProperties", {})
        items = list(value.items())[: bounds.get("maxProperties")]
        return {key: _clip(item, fields.get(key, others)) for key, item in items}
    return value


def _one_of_each(items: Iterable[T], kind: Callable[[T], Hashable]) -> list[T]:
    firsts: dict[Hashable, T] = {}
    for item in items:
        firsts.setdefault(kind(item), item)
    return list(firsts.values())


def _telling_pairs(machine: Machine, gpu: Gpu) -> list[Pair]:
    """Of the rails that say the same, one."""

    def kind(pair: Pair) -> Hashable:
        grounds = [machine.pair_grounds(gpu, pair, route) for route in ROUTES]
        said = [(g.outcome, g.source, g.attempt and (g.attempt.stage, g.attempt.error)) for g in grounds]
        return pair.distance, bool(pair.acs_redirect), pair.vmm is not None, machine.nic(pair).software, *said

    return _one_of_each(machine.rails[gpu.pci], kind) + _one_of_each(machine.missed_ports(gpu), kind)


def _without_repeats(status: Status, limits: Schema) -> Status:
    machine = Machine(status)
    # Where not all GPUs fit, one of each outcome must, since those decide the path.
    telling = _one_of_each(
        machine.gpus, lambda gpu: tuple(machine.gpu_outcome(gpu, route) for route in ROUTES)
    )
    first = {gpu.pci for gpu in telling}
    gpus = sorted(machine.gpus, key=lambda gpu: gpu.pci not in first)[: limits["gpus"]["maxItems"]]
    pairs = [pair for gpu in gpus for pair in _telling_pairs(machine, gpu)]
    needed = {pair.nic for pair in pairs}
    most_rails = limits["gpus"]["items"]["properties"]["rails"]["maxItems"]
    gpus = [
        gpu.but(
            rails=sorted(gpu.rails, key=lambda name: name not in machine.pairs[gpu.pci] or name not in needed)
        )
        if gpu.rails and len(gpu.rails) > most_rails
        else gpu
        for gpu in gpus
    ]
    nics = list(machine.nics.values())
    if len(nics) > limits["nics"]["maxItems"]:
        nics.sort(key=lambda nic: nic.name not in needed)
    return status.but(gpus=gpus, nics=nics if status.nics is not None else None, pairs=pairs, shortened=True)


def _conclusions(status: Status) -> tuple[object, ...]:
    judged = judge(status)
    return labels_for(judged), judged.evidence, judged.distance, {f.code for f in judged.findings if f.fault}


def shorten(status: Status) -> Status:
    """A judged status within the CRD's bounds. Its conclusions are those of the whole."""
    bounds = schema()["properties"]["status"]
    stored = status.to_json()
    faulty = any(finding.severity != "info" for finding in status.findings)
    roomy = ROOMY_BYTES_WITH_FAULTS if faulty else ROOMY_BYTES
    if status.gpus and len(json.dumps(stored, separators=(",", ":"))) > roomy:
        short = _without_repeats(status, bounds["properties"])
        # Some conclusions compare every rail with the others. Then only the CRD's bounds are a reason to cut.
        if _conclusions(short) == _conclusions(status) or _clip(stored, bounds) != stored:
            stored = short.to_json()
    fitted = _clip(stored, bounds)
    return Status.model_validate(fitted if fitted == stored else fitted | {"shortened": True})
