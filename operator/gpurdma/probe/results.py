"""Turns what workers told into observations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from gpurdma.diagnosis.bandwidth import expected_gbps
from gpurdma.model.allocations import Allocations
from gpurdma.model.base import now
from gpurdma.model.observations import Attempt, Attempts, Bandwidth, Gpu, Link, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import MISMATCH, TIMEOUT, Route, Stage
from gpurdma.probe.messages import Allocation, Answer, Event, GpuTask, Rates, Target, Test, slot

_SKIPPED = Attempt(result="skipped")


@dataclass
class Record:
    """All that one GPU's workers have told."""

    gpu: dict[str, Any] = field(default_factory=dict)
    host: dict[str, Any] = field(default_factory=dict)
    nics: dict[str, dict[str, Any]] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)
    rates: dict[str, Rates] = field(default_factory=dict)
    corrupted: dict[str, set[Route]] = field(default_factory=dict)
    """For each NIC whose timed stream arrived wrong, the routes on which it did."""
    at: tuple[str, Stage] | None = ("export", "load")
    """The slot and the stage in progress."""

    def hear(self, event: Event) -> None:
        told = [(self.gpu, event.get("gpu", {})), (self.host, event.get("host", {}))]
        told += [(self.nics.setdefault(nic, {}), facts) for nic, facts in event.get("nics", {}).items()]
        for known, facts in told:
            known.update((name, value) for name, value in facts.items() if value is not None)
        self.rates |= event.get("rates", {})
        if event.get("gpu", {}).get("busy", False) is None:
            self.gpu.pop("busy", None)
        for nic, route in event.get("wrong_bytes", {}).items():
            self.corrupted.setdefault(nic, set()).add(route)
        if "stage" in event:
            self.at = event["slot"], event["stage"]
        if "answer" in event:
            self.answers[event["slot"]] = event["answer"]
            self.at = None

    def note_allocation(self, pci: str, allocations: Allocations) -> Allocation:
        """Keep what the kubelet says of this GPU, and give it in a worker's words."""
        self.host["kubelet_asked"] = allocations.asked
        if holders := allocations.first_holders(pci):
            self.gpu["held_by"] = holders
            return "held"
        if allocations.problem:
            self.gpu["usage_error"] = allocations.problem
            return "unknown"
        return "free"

    def resumed(self, task: GpuTask) -> GpuTask:
        """Make the task for a worker that takes up where the others left off."""
        targets: list[Target] = [
            target | {"gid_index": self.nics.get(target["nic"], {}).get("gid_index", 0)}
            for target in task["targets"]
        ]
        return {**task, "targets": targets, "settled": self.answers}

    def blame(self, error: str) -> bool:
        """Charge a worker's death to the call that it was in. False if that has its answer already."""
        at = self.at
        self.at = None
        if at is None or at[0] in self.answers:
            return False
        self.answers[at[0]] = {"result": "failed", "stage": at[1], "error": error}
        return True

    def note_end(self, error: str | None) -> None:
        """Take a worker that hung in the middle of a stream for a stream that failed."""
        if error == TIMEOUT and self.at and self.reached_timing and self.at[1] in ("write", "read"):
            nic = self.at[0].removeprefix(slot("bandwidth")).strip()
            self.rates[nic] = Rates(write=None, read=None, error=error)

    @property
    def has_figures(self) -> bool:
        return any("error" not in rates for rates in self.rates.values())

    @property
    def reached_timing(self) -> bool:
        return bool(self.at and self.at[0].startswith(slot("bandwidth")))

    def attempt(self, test: Test, nic: str = "") -> Attempt | None:
        answer = self.answers.get(slot(test, nic))
        return Attempt.model_validate(answer) if answer else None


def _gpu(gpu: Gpu, record: Record) -> Gpu:
    export = record.attempt("export") or _SKIPPED
    return gpu.but(
        **record.gpu,
        export=export,
        vmm_export=record.attempt("vmm-export"),
        probed_at=None if export.result == "skipped" else now(),
    )


def _nic(nic: Nic, records: Mapping[str, Record]) -> Nic:
    def heard(test: Test) -> list[Attempt]:
        return [attempt for record in records.values() if (attempt := record.attempt(test, nic.name))]

    def reach(control: Attempt) -> tuple[bool, bool, int]:
        return (
            control.error == MISMATCH,
            control.result == "ok",
            get_args(Stage).index(control.stage or "load"),
        )

    # Several workers may share a NIC, and it has shown that it can do what the luckiest of them saw.
    # But no luck outweighs wrong bytes.
    control = max(heard("control"), key=reach, default=None)
    answered = next((attempt for attempt in heard("import") if attempt.result != "skipped"), None)
    facts = {
        name: value for record in records.values() for name, value in record.nics.get(nic.name, {}).items()
    }
    return nic.but(**facts, control=control, dmabuf_import=answered) if control else nic


def _pair(pair: Pair, record: Record) -> Pair:
    vmm = Attempts(
        dmabuf=record.attempt("vmm-dmabuf", pair.nic), peermem=record.attempt("vmm-peermem", pair.nic)
    )
    return pair.but(
        dmabuf=record.attempt("dmabuf", pair.nic) or _SKIPPED,
        peermem=record.attempt("peermem", pair.nic) or _SKIPPED,
        vmm=vmm if vmm.dmabuf or vmm.peermem else None,
    )


def with_records(planned: Status, records: Mapping[str, Record], tried: Mapping[str, list[str]]) -> Status:
    """Add the workers' attempts to the plan. `tried` names the NICs that each GPU's worker was given."""
    host = {name: value for record in records.values() for name, value in record.host.items()}
    return planned.but(
        host=planned.host.but(**host),
        gpus=[_gpu(gpu, records[gpu.pci]) if gpu.pci in records else gpu for gpu in planned.known_gpus],
        nics=[_nic(nic, records) for nic in planned.known_nics],
        pairs=[
            _pair(pair, records[pair.gpu]) if pair.nic in tried.get(pair.gpu, ()) else pair
            for pair in planned.known_pairs
        ],
        last_probe_time=now(),
    )


def figure(gbps: float) -> float:
    """Round a rate. Three digits are all that a fifth of a second can show."""
    return round(gbps) if gbps >= 100 else float(f"{gbps:.3g}")


def with_rates(status: Status, records: Mapping[str, Record], *, alone: bool) -> Status:
    """Add the workers' rates to the pairs. A pair that was not timed keeps what it has."""
    nics = {nic.name: nic for nic in status.known_nics}

    def timed(pair: Pair) -> Pair:
        record = records.get(pair.gpu)
        if not record or pair.nic not in {*record.rates, *record.corrupted}:
            return pair
        bandwidth = Bandwidth(expected_gbps=expected_gbps(nics[pair.nic], pair), measured_at=now())
        if routes := record.corrupted.get(pair.nic):
            wrong = sorted({*routes, *(pair.wrong_bytes or ())})
            return pair.but(bandwidth=bandwidth.but(corrupted=True), wrong_bytes=wrong)
        rates = record.rates[pair.nic]
        bandwidth = bandwidth.but(
            write_gbps=rates["write"] and figure(rates["write"]),
            read_gbps=rates["read"] and figure(rates["read"]),
            alone=alone,
            together=pair.bandwidth.together if pair.bandwidth else None,
            degraded_links=[Link(**link) for link in rates.get("degraded_links", ())] or None,
            error=rates.get("error"),
        )
        return pair.but(bandwidth=bandwidth)

    return status.but(pairs=[timed(pair) for pair in status.known_pairs])
