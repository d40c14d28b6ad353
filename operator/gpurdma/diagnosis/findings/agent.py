"""What kept the agent from seeing its node, or from reporting all that it saw."""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.diagnosis.outcomes import Machine


def _stalled(machine: Machine) -> Iterator[Notice]:
    if error := machine.host.scan_error:
        yield Notice("error", f"The node's devices could not be listed: {error}.")
    if files := machine.host.stalled_files:
        yield Notice(
            "warning", f"A read of {', '.join(files)} has not returned, so what it says is not known."
        )


def _refused(machine: Machine) -> Iterator[Notice]:
    if refusal := machine.observed.refusal:
        yield Notice("warning", f"The API server refused this report, so its detail is left out: {refusal}")


RULES = [
    Rule(
        "SysfsStalled",
        "A read of sysfs has not returned in time, or the agent's whole scan has failed.",
        "Read the kernel log for that device's driver: its firmware has probably hung, and needs a reset or a reboot. "
        "The file is read again once that read returns.",
        notices=_stalled,
    ),
    Rule(
        "ReportRefused",
        "The API server refused the whole report, and took its verdict and findings alone.",
        "Check that the CRD is that of the agent's version, and that no webhook objects. `gpurdma probe -o json` on "
        "the node prints what is left out.",
        notices=_refused,
    ),
]
