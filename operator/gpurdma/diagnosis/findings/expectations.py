"""The node misses what the user expects of it, or a check between nodes has blamed it."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis import bandwidth, breakage, siblings
from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import ROUTE_NAMES, Notice, Rule, devices_of
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import remoteness
from gpurdma.diagnosis.verdict import verdict
from gpurdma.model.expectations import Expect
from gpurdma.model.vocabulary import DISTANCES


def _miss(key: str, expected: object, but: str, *devices: str) -> Notice:
    """Note that one expectation is missed, in a sentence without its full stop."""
    return Notice("warning", f"{key}={expected} is expected, and {but}", devices, merge_key=key)


def _of_node(machine: Machine, expect: Expect) -> Iterator[Notice]:
    """Hold the node's path and its number of GPUs to the expectations."""
    if expect.path and getattr(verdict(machine), expect.path) is False:
        yield _miss("path", expect.path, f"{ROUTE_NAMES[expect.path]} does not pass on this node")
    present = sum(not breakage.why_lost(gpu) for gpu in machine.gpus) + len(machine.host.excluded_gpus or [])
    if expect.gpus and present < expect.gpus and machine.observed.gpus is not None:
        yield _miss("gpus", expect.gpus, f"the node has {present}")


def _of_ports(machine: Machine, expect: Expect) -> Iterator[Notice]:
    """Hold each GPU's number of rails, and their ports' rates, to the expectations."""
    for gpu, rails in siblings.own_rails(machine).items():
        if expect.rails_per_gpu and len(rails) < expect.rails_per_gpu:
            yield _miss("railsPerGpu", expect.rails_per_gpu, f"GPU {gpu} has {len(rails)}", gpu)
        for nic in rails:
            if expect.gbps and nic.active and nic.gbps and nic.gbps < expect.gbps:
                yield _miss("gbps", f"{expect.gbps:g}", f"{nic.name} runs at {nic.gbps:g}", nic.name)


def _of_pairs(machine: Machine, expect: Expect) -> Iterator[Notice]:
    """Hold each rail's distance and its timed rate to the expectations."""
    if expect.distance and not machine.host.virtual_topology:
        for pair in machine.rail_pairs:
            if pair.distance and remoteness(pair) > DISTANCES.index(expect.distance):
                but = f"GPU {pair.gpu} and {pair.nic} are at {pair.distance}"
                yield _miss("distance", expect.distance, but, pair.gpu, pair.nic)
    if wanted := expect.bandwidth_gbps:
        for pair in bandwidth.timed_rails(machine):
            gbps = bandwidth.slowest_gbps(pair)
            if gbps is not None and gbps < wanted:
                yield _miss(
                    "bandwidthGbps", f"{wanted:g}", f"{pair.nic} reaches {gbps:g}", pair.gpu, pair.nic
                )


def _misses(machine: Machine, expect: Expect) -> list[Notice]:
    """List every miss, the one that may explain the others first."""
    return [*_of_node(machine, expect), *_of_ports(machine, expect), *_of_pairs(machine, expect)]


def _missed(machine: Machine) -> Iterator[Notice]:
    """Join all misses in one notice, which names each expectation once."""
    expect = machine.observed.expect
    if not expect or machine.exempt_from_health:
        return
    misses = _misses(machine, expect)
    first_of_each = {miss.merge_key: miss.message for miss in reversed(misses)}
    if misses:
        yield Notice("warning", ". ".join(sorted(first_of_each.values())) + ".", devices_of(misses))


def _meet_expectation(machine: Machine, _: Sequence[str]) -> str:
    """Give the step for the first expectation that is missed."""
    misses = _misses(machine, machine.observed.expect or Expect())
    key = misses[0].merge_key
    devices = devices_of(miss for miss in misses if miss.merge_key == key)
    nics = steps.name_nics(steps.nics_among(machine, devices))
    by_key = {
        "path": "Mend what the node's other findings hold against that path.",
        "gpus": "Count the GPUs in `lspci`, and power-cycle the node once if one is missing.",
        "railsPerGpu": "Compare the NICs that `gpurdma topo` lists with the node's cabling plan.",
        "gbps": f"Check the rating of the cable, and the speed of the switch port, of {nics}.",
        "distance": f"Compare the slot of {nics} with the node's order.",
        "bandwidthGbps": f"Compare the PCIe link and the firmware of {nics} with those of a node that is fast enough.",
    }
    expect = steps.setting(machine, "--expect", "expect (or its pool's)")
    return f"{by_key[str(key)]} If {key} is not right for this node, change {expect}."


def _blamed(machine: Machine) -> Iterator[Notice]:
    """Note the mark that a check has left, and what it takes to lift it."""
    if mark := machine.observed.failed_check:
        lifting = " and one with ".join(f"`{blame.options}`" for blame in mark.blames)
        message = f"The check {mark.check} found {mark.code}. {mark.message} To lift this takes a pass with {lifting}."
        yield Notice("warning", message, [nic for blame in mark.blames for nic in blame.devices])


def _lift_mark(machine: Machine, _: Sequence[str]) -> str:
    return f"Mend what the check found, and run {steps.on_node(machine, 'verify')}, which lifts the mark on a pass."


RULES = [
    Rule(
        "NotAsExpected",
        "The node misses one of the expectations in `status.expect`. A rate that was not timed misses none, and "
        "distance is not held against a virtual topology.",
        "Compare the node with its order and its cabling plan. If the expectation is wrong for it, change --expect "
        "(the chart's agent.expect, or its pool's).",
        first_step=_meet_expectation,
        notices=_missed,
        fault=True,
        settles_after_boot=True,
    ),
    Rule(
        "FailedCheck",
        "A [check](accept-a-rack.md#marks) has blamed the node's links, and none as strict has passed them since.",
        "Mend the cause, and run `kubectl gpurdma verify NODE`, which lifts the mark on a pass.",
        first_step=_lift_mark,
        notices=_blamed,
        fault=True,
    ),
]
