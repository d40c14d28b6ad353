"""What the agent has to say of the baseline, and of results that are older than its last probe."""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice, Rule, error_at_stage, quoted
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.base import format_time


def _kept_results(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        if gpu.retest is None or gpu.pci in machine.faulty_gpus:
            continue
        when = format_time(gpu.probed_at) if gpu.probed_at else "an earlier probe"
        if gpu.retest.result == "failed":
            why = error_at_stage(gpu.retest)
            message = f"GPU {gpu.pci} could not be tested again ({why}), and keeps its results of {when}."
            yield Notice("warning", message, [gpu.pci])
        else:
            yield Notice("info", f"GPU {gpu.pci} was left alone, and keeps its results of {when}.", [gpu.pci])


def _set_aside(machine: Machine) -> Iterator[Notice]:
    if aside := machine.observed.baseline_set_aside:
        message = f"A stored baseline was set aside: {quoted(aside.message)}."
        yield Notice(
            "warning" if aside.reason == "Damaged" else "info", message, [gpu.pci for gpu in machine.gpus]
        )


def _not_joined(machine: Machine) -> Iterator[Notice]:
    rails = machine.observed.baseline.rails if machine.observed.baseline else []
    tried = [rail.nic for rail in rails if rail.last_tried]
    if tried and not any(rail.last_passed for rail in rails):
        yield Notice(
            "info", "Checks have tried this node's rails, and none has ever reached another node.", tried
        )


RULES = [
    Rule(
        "ResultsKept",
        "The last probe could not test a GPU, so its earlier results stand. Information where a job has the GPU.",
        "Nothing, if a job has the GPU. Otherwise read the kernel log for Xid errors. The agent tries again, and "
        "drops the results if no probe has worked within the chart's staleAfter.",
        notices=_kept_results,
    ),
    Rule(
        "BaselineSetAside",
        "The stored [baseline](verdict.md#the-baseline) was damaged, or none of its GPUs is in this machine. This is "
        "told for a day.",
        "Nothing. The agent has taken its other copy, or learnt the baseline again. See in status.baseline that it "
        "lists all that the node should have.",
        notices=_set_aside,
    ),
    Rule(
        "NotJoined",
        "Link checks have tried the node, and it has never reached another one. It is then tried once a day.",
        "Nothing, if the node stands alone or on a fabric of its own. Otherwise run `kubectl gpurdma check` on it "
        "and on two nodes that it should reach.",
        notices=_not_joined,
    ),
]
