"""What only a test between nodes can see."""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.diagnosis.outcomes import Machine


def _blamed(machine: Machine) -> Iterator[Notice]:
    if blame := machine.observed.failed_check:
        yield Notice("warning", f"The check {blame.check} found {blame.code}. {blame.message}", blame.devices)


RULES = [
    Rule(
        "FailedCheck",
        "A [check](accept-a-rack.md) with `markNodes` has blamed the node, and none has passed it since.",
        "Mend the cause, and run `kubectl gpurdma check` on the node and two good ones. To lift the blame without "
        "a check, remove spec.failedCheck from the node's GpuRdmaCapability.",
        notices=_blamed,
        fault=True,
    )
]
