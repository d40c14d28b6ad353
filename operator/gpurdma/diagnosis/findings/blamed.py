"""What only a test between nodes can see."""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.diagnosis.outcomes import Machine


def _blamed(machine: Machine) -> Iterator[Notice]:
    if mark := machine.observed.failed_check:
        blames = mark.blames
        lifting = " and one with ".join(f"`{blame.options}`" for blame in blames)
        message = f"The check {mark.check} found {mark.code}. {mark.message} To lift this takes a pass with {lifting}."
        yield Notice(
            "warning", message, list(dict.fromkeys(nic for blame in blames for nic in blame.devices))
        )


RULES = [
    Rule(
        "FailedCheck",
        "A [check](accept-a-rack.md#marks) has blamed the node's links, and none as strict has passed them since.",
        "Mend the cause, and run `kubectl gpurdma check` with those options on the node and two good ones. To lift "
        "the blame without a check, remove spec.failedCheck from the node's GpuRdmaCapability.",
        notices=_blamed,
        fault=True,
    )
]
