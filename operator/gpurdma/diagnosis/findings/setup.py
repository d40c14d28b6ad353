"""How the node is cabled or set up costs jobs something, although nothing in it is broken."""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.counters import COUNTERS, name_of
from gpurdma.model.observations import Nic

_LOSS_COUNTERS = {name_of(file) for file, counter in COUNTERS.items() if counter.signal in ("gap", "loss")}
_LOSSES_WORTH_A_WORD = 1000
_HANDOVER_MAY_BE_ON_FROM = (7, 0)


def _rails(machine: Machine) -> list[Nic]:
    return list({pair.nic: machine.nic(pair) for pair in machine.rail_pairs}.values())


def _below_the_card(machine: Machine) -> Iterator[Notice]:
    rails = _rails(machine)
    fastest = max((nic.gbps or 0 for nic in rails if nic.active), default=0)
    for nic in rails:
        baseline = machine.in_baseline(nic.name)
        # A port that is slower than it was, or than its siblings, is a SlowRail.
        best = max(fastest, (baseline and baseline.gbps) or 0)
        if nic.card_gbps and nic.gbps and nic.gbps >= best:
            message = f"{nic.name} runs at {nic.gbps:g} Gb/s, and its card supports {nic.card_gbps}."
            yield Notice("warning", message, [nic.name])


def _roce_losses(machine: Machine) -> Iterator[Notice]:
    for nic in _rails(machine):
        counts = {name: count for name, count in (nic.error_counters or {}).items() if name in _LOSS_COUNTERS}
        if nic.network == "roce" and sum(counts.values()) >= _LOSSES_WORTH_A_WORD:
            totals = ", ".join(f"{name} {count:,}" for name, count in counts.items())
            message = f"{nic.name} has lost packets since its driver was loaded ({totals}), as RoCE does without PFC."
            yield Notice("info", message, [nic.name])


def _kexec_handover(machine: Machine) -> Iterator[Notice]:
    host = machine.host
    nics = [nic.name for nic in machine.candidates]
    effect = "so that ibv_reg_mr can fail with ENOMEM once most memory is in use"
    if nics and host.kexec_handover:
        message = (
            f"The kernel keeps pages for kexec handover that cannot be pinned, {effect}. kho=off ends that."
        )
        yield Notice("warning", message, nics)
    elif nics and host.kexec_handover is None and (host.kernel_version or (0, 0)) >= _HANDOVER_MAY_BE_ON_FROM:
        yield Notice("info", f"This kernel may have kexec handover on, {effect}. kho=off ends that.", nics)


RULES = [
    Rule(
        "PortBelowCard",
        "No rail has ever run faster, and the card's product name gives a higher rate. Reading that needs root.",
        "Nothing, if the switch is no faster. Otherwise fit cables or transceivers for the card's rate.",
        notices=_below_the_card,
    ),
    Rule(
        "RoceLosses",
        "A RoCE rail has counted 1,000 lost packets or more. A total says nothing of when, so this is information.",
        "If jobs stall under load, see that PFC and the DSCP trust are set again at each boot (`mlnx_qos`, `dcb pfc "
        "show`), and that jobs send in the lossless traffic class (NCCL_IB_TC).",
        notices=_roce_losses,
    ),
    Rule(
        "KexecHandover",
        "CmaFree exceeds CmaTotal in /proc/meminfo. Information from Linux 7.0 on, for a report that does not tell.",
        "Boot with kho=off.",
        notices=_kexec_handover,
    ),
]
