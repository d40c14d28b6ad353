"""The node misses what the user expects of it."""

from collections.abc import Iterator

from gpurdma.diagnosis import bandwidth, breakage, siblings
from gpurdma.diagnosis.findings.rule import ROUTE_NAMES, Notice, Rule
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.diagnosis.rails import remoteness
from gpurdma.diagnosis.verdict import verdict
from gpurdma.model.expectations import Expect
from gpurdma.model.vocabulary import DISTANCES

Miss = tuple[str, list[str]]


def _of_node(machine: Machine, expect: Expect) -> Iterator[Miss]:
    if expect.path and getattr(verdict(machine), expect.path) is False:
        yield f"path={expect.path} is expected, and {ROUTE_NAMES[expect.path]} does not pass on this node", []
    present = sum(not breakage.why_lost(gpu) for gpu in machine.gpus) + len(machine.host.excluded_gpus or ())
    if expect.gpus and present < expect.gpus and machine.observed.gpus is not None:
        yield f"gpus={expect.gpus} is expected, and the node has {present}", []


def _of_rails(machine: Machine, expect: Expect) -> Iterator[Miss]:
    for gpu, rails in siblings.own_rails(machine).items():
        if expect.rails_per_gpu and len(rails) < expect.rails_per_gpu:
            yield (
                f"railsPerGpu={expect.rails_per_gpu} is expected, and GPU {gpu} has {len(rails)}",
                [gpu],
            )
        for nic in rails:
            if expect.gbps and nic.active and nic.gbps and nic.gbps < expect.gbps:
                yield f"gbps={expect.gbps:g} is expected, and {nic.name} runs at {nic.gbps:g}", [nic.name]
    farthest = (
        DISTANCES.index(expect.distance) if expect.distance and not machine.host.virtual_topology else None
    )
    for pair in machine.rail_pairs:
        both, between = [pair.gpu, pair.nic], f"GPU {pair.gpu} and {pair.nic}"
        if farthest is not None and pair.distance and remoteness(pair) > farthest:
            yield f"distance={expect.distance} is expected, and {between} are at {pair.distance}", both
    for pair in bandwidth.timed_rails(machine):
        slowest, wanted = min(bandwidth.rates(pair).values()), expect.bandwidth_gbps
        if wanted and slowest < wanted:
            yield (
                f"bandwidthGbps={wanted:g} is expected, and {pair.nic} reaches {slowest:g}",
                [pair.gpu, pair.nic],
            )


def _missed(machine: Machine) -> Iterator[Notice]:
    if not (expect := machine.observed.expect) or machine.exempt_from_health:
        return
    misses = [*_of_node(machine, expect), *_of_rails(machine, expect)]
    # One finding speaks for all, so it names each expectation once.
    firsts = {sentence.partition("=")[0]: sentence for sentence, _ in reversed(misses)}
    if misses:
        devices = [device for _, concerned in misses for device in concerned]
        yield Notice("warning", ". ".join(sorted(firsts.values())) + ".", devices)


RULES = [
    Rule(
        "NotAsExpected",
        "The node misses one of the expectations in `status.expect`. A rate that was not timed misses none, and "
        "distance is not held against a virtual topology.",
        "Compare the node with its order and its cabling plan. If the expectation is wrong for it, change --expect "
        "(the chart's agent.expect, or its pool's).",
        notices=_missed,
        fault=True,
        settles_after_boot=True,
    )
]
