"""Stores the agent's memory in `status.memory`, and reads it back.

It is JSON, compressed and in base64. So it takes a few KB where the report's own observations must be shortened, and
no schema has a say in it. A part that cannot be read costs that part alone.
"""

import base64
import json
import logging
import zlib
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from gpurdma.agent import baseline as baselines
from gpurdma.agent.identity import nic_id
from gpurdma.agent.memory import (
    AgentMemory,
    BootMemory,
    FaultRecord,
    GpuRecord,
    NicRecord,
    PairRecord,
    PendingGpu,
)
from gpurdma.agent.watching.memory import WatchMemory
from gpurdma.model import base
from gpurdma.model.base import Model
from gpurdma.model.baseline import Baseline, SetAside
from gpurdma.model.memory import MOST_MEMORY_BYTES, AgentState
from gpurdma.model.observations import Gpu, Pair
from gpurdma.model.resource import Status
from gpurdma.model.text import clipped, printable

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Model)

_MOST_JSON_BYTES = 16 << 20


def encode(memory: AgentMemory) -> str:
    """Give the text for `status.memory`. A memory that is too large goes without its boot, to be probed afresh."""
    text = _pack(memory)
    return text if len(text) <= MOST_MEMORY_BYTES else _pack(memory.but(boot=BootMemory(), waiting=[]))


def _pack(memory: AgentMemory) -> str:
    data = json.dumps(memory.to_json(), separators=(",", ":")).encode()
    return base64.b64encode(zlib.compress(data)).decode()


def read_status(stored: dict[str, Any]) -> Status:
    """Read what can be read of a stored status, which this changes. A baseline is taken whole, or set aside."""
    damage = _without_damaged_baseline(stored)
    status = readable_part(Status, stored)
    return status.but(baseline_set_aside=damage or status.baseline_set_aside)


def recall(stored: Status, now: float, booted_at: float) -> AgentMemory:
    """Read the memory out of a stored status. Where that has none, or a damaged one, its observations serve."""
    memory = _unpacked(stored.memory) if stored.memory else None
    memory = memory or _from_observations(stored, booted_at)
    if memory.watching.boot_id is None:
        ids = {record.seen.name: record.id for record in memory.boot.nics}
        memory = memory.but(watching=WatchMemory.shown_by(stored, ids))
    return _not_after(_with_baseline(memory, stored), now)


def _unpacked(text: str) -> AgentMemory | None:
    try:
        data = json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _MOST_JSON_BYTES))
    except (ValueError, RecursionError, zlib.error) as error:
        log.warning("The stored memory is damaged, and is set aside: %s", error)
        return None
    if not isinstance(data, dict):
        return None
    damage = _without_damaged_baseline(data)
    memory = readable_part(AgentMemory, data)
    return memory.but(set_aside=damage or memory.set_aside)


def _without_damaged_baseline(stored: dict[str, Any]) -> SetAside | None:
    """Remove a baseline that cannot be read whole, and say why. A part of one could hide a lost device."""
    try:
        if stored.get("baseline") is not None:
            Baseline.model_validate(stored["baseline"], extra="ignore")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("baseline", *first["loc"])))
        del stored["baseline"]
        return SetAside(reason="Damaged", message=clipped(printable(f"{place}: {first['msg']}"), 300))
    return None


def _with_baseline(memory: AgentMemory, stored: Status) -> AgentMemory:
    """Choose the baseline: the memory's own, else the report's copy, else what the report shows of the devices."""
    set_aside = stored.baseline_set_aside or memory.set_aside
    if memory.baseline:
        if stored.baseline not in (None, memory.baseline):
            set_aside = SetAside(reason="Damaged", message="status.baseline is not what the agent wrote")
        return memory.but(set_aside=set_aside)
    baseline = stored.baseline or baselines.from_observations(
        memory.boot, stored.last_probe_time or base.now()
    )
    return memory.but(baseline=baseline, set_aside=set_aside, boot=memory.boot.but(ownership="likely"))


def readable_part(model: type[M], stored: Any) -> M:
    """Read what can be read of stored JSON, which this changes. An unknown value costs that value alone."""
    while True:
        try:
            return model.model_validate(stored, extra="ignore")
        except ValidationError as error:
            first = error.errors()[0]
        log.warning("The stored %s is left out: %s", ".".join(map(str, first["loc"])), first["msg"])
        if not _leave_out(stored, first["loc"]):
            return model()


def _leave_out(stored: Any, location: tuple[int | str, ...]) -> bool:
    """Remove the innermost value on the way to `location` that is there. Says whether there was one."""
    holder: Any = None
    value = stored
    for step in location:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            holder = value
            key = step
            value = value[step]
    if holder is None:
        return False
    if key == "result":
        # With no attempt at all, a rail would be taken for one that only waits for its first test.
        holder[key] = "skipped"
    else:
        del holder[key]
    return True


def _not_after(memory: AgentMemory, now: float) -> AgentMemory:
    """Bring times that lie in the future back to now, as the clock may have been set since they were stored."""
    latest = datetime.fromtimestamp(now, UTC)

    def earlier(moment: datetime | None) -> datetime | None:
        return moment and min(moment, latest)

    def with_earlier_times(record: NicRecord) -> NicRecord:
        past = record.past
        return record.but(past=past and past.but(since=earlier(past.since)))

    waiting = [gpu.but(kept_since=earlier(gpu.kept_since)) for gpu in memory.waiting]
    gpus = [gpu.but(unbound_since=earlier(gpu.unbound_since)) for gpu in memory.boot.gpus]
    nics = list(map(with_earlier_times, memory.boot.nics))
    return memory.but(waiting=waiting, boot=memory.boot.but(gpus=gpus, nics=nics))


def _from_observations(stored: Status, booted_at: float) -> AgentMemory:
    """Make a memory of a report that has only observations and `status.agent`, whose times run from the boot."""

    def moment(seconds: int | None) -> datetime | None:
        return None if seconds is None else datetime.fromtimestamp(booted_at + seconds, UTC)

    state = stored.agent or AgentState()
    nics = [NicRecord(id=nic_id(nic, {}), seen=nic) for nic in stored.known_nics]
    ids = {record.seen.name: record.id for record in nics}
    gpus = [
        GpuRecord(
            seen=gpu,
            pairs=[
                PairRecord(nic=ids[pair.nic], seen=pair)
                for pair in _all_pairs(stored, gpu)
                if pair.nic in ids
            ],
        )
        for gpu in stored.known_gpus
    ]
    kept = {entry.gpu: moment(entry.since) for entry in state.kept or ()}
    spared = set(state.spared or ())
    waiting = [
        PendingGpu(gpu=pci, in_use=pci in spared, kept_since=kept.get(pci))
        for pci in sorted({*kept, *spared})
    ]
    boot = BootMemory(
        host=stored.host,
        fingerprint=stored.fingerprint,
        last_probe_time=stored.last_probe_time,
        gpus=gpus,
        nics=nics,
    )
    faults = [
        FaultRecord(code=fault.code, since=fault.since)
        for fault in stored.faults or ()
        if not fault.gone_since
    ]
    return AgentMemory(
        served_request=stored.observed_probe_request,
        served_relearn=stored.observed_relearn_request,
        restarts=state.restarts or 0,
        faults=faults,
        waiting=waiting,
        boot=boot,
    )


def _all_pairs(stored: Status, gpu: Gpu) -> list[Pair]:
    """List a GPU's pairs. A shortened report has one for all rails that said the same, which is put back."""
    listed = {pair.nic: pair for pair in stored.known_pairs if pair.gpu == gpu.pci}
    testable = {nic.name for nic in stored.known_nics if nic.testable}
    speakers = [pair for pair in listed.values() if pair.nic in gpu.rail_names and pair.nic in testable]
    if not stored.shortened or len({(pair.dmabuf, pair.peermem) for pair in speakers}) != 1:
        return list(listed.values())
    said = {"dmabuf": speakers[0].dmabuf, "peermem": speakers[0].peermem}
    left_out = [name for name in gpu.rail_names if name not in listed]
    return [*listed.values(), *(Pair(gpu=gpu.pci, nic=name).but(**said) for name in left_out)]
