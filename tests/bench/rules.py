"""How the pure rules grow: a check's rounds and its conclusion with the nodes, and `judge` with the NICs and the text.

    python -m tests.bench.rules [--nodes 5000] [--nics 4000] [--text 10000000]

Each is run at a tenth of the size too, which is its baseline. The figures are CPU time, the median of several runs.
One run of the baseline is the mean of ten, since Python's full garbage collections are too rare for one to show them.
The check's fabric is imagined, and the time that it takes to answer is not counted.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

from gpurdma.check import pairing
from gpurdma.check.blame import conclude
from gpurdma.check.evidence import LinkEvidence, LinkResult
from gpurdma.diagnosis.judge import judge
from gpurdma.model.check import CheckSpec
from gpurdma.model.resource import Status
from tests.lab import crowded
from tests.lab.imagined_fabric import DEAD_RAILS, fleet, run_round
from tests.lab.reports import changed

MOST_GROWTH = 12
RUNS = 3
RAILS = 8
Seconds = dict[str, float]


def check_seconds(dead_rails: str, size: int) -> Seconds:
    """Time the choice of all rounds of one check, the longest of those choices, and its conclusion."""
    nodes = {node.name: node for node in fleet(size, RAILS)}
    fabric = DEAD_RAILS[dead_rails](list(nodes.values()))
    results: list[LinkResult] = []

    def evidence() -> LinkEvidence:
        return LinkEvidence(nodes.values(), results, CheckSpec())

    choices = []
    began = time.process_time()
    for _, pairs in pairing.rounds(evidence):
        choices.append(time.process_time() - began)
        results += run_round(nodes, pairs, fabric)
        began = time.process_time()
    choices.append(time.process_time() - began)
    began = time.process_time()
    conclude(evidence())
    return {
        "all rounds": sum(choices),
        "longest round": max(choices),
        "conclusion": time.process_time() - began,
    }


def judge_seconds(make: Callable[[int], Status], size: int) -> Seconds:
    status = make(size)
    began = time.process_time()
    judge(status)
    return {"judge": time.process_time() - began}


def with_long_kernel(length: int) -> Status:
    """Make a node whose every rail gives a finding that quotes the kernel's release."""
    return changed(crowded.NODES["refusing"](32), host={"kernel": "6" * length})


def mean_of_ten(measure: Callable[[int], Seconds], size: int) -> Seconds:
    runs = [measure(size) for _ in range(10)]
    return {name: statistics.mean(run[name] for run in runs) for name in runs[0]}


def compare(title: str, measure: Callable[[int], Seconds], size: int) -> bool:
    """Print each figure beside its baseline, and say whether all grow within the limit."""
    runs = [(mean_of_ten(measure, size // 10), measure(size)) for _ in range(RUNS)]
    met = True
    for name in runs[0][0]:
        small = statistics.median(baseline[name] for baseline, _ in runs)
        large = statistics.median(full[name] for _, full in runs)
        print(f"{title:38} {name:14} {small:7.3f} s {large:7.3f} s {large / small:5.1f} times", flush=True)
        met &= large / small <= MOST_GROWTH
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description="Time a check's decisions and judge() at two sizes.")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--nics", type=int, default=4000)
    parser.add_argument("--text", type=int, default=10_000_000)
    sizes = parser.parse_args()
    judge(with_long_kernel(1))  # The first call builds the models.

    met = True
    print(f"a check of {sizes.nodes // 10:,} and of {sizes.nodes:,} nodes with {RAILS} rails")
    for dead_rails in DEAD_RAILS:
        met &= compare(dead_rails, partial(check_seconds, dead_rails), sizes.nodes)
    print(f"a node with {sizes.nics // 10:,} and with {sizes.nics:,} NICs")
    for state, make in crowded.NODES.items():
        met &= compare(state, partial(judge_seconds, make), sizes.nics)
    print(f"a node with {sizes.text // 10:,} and with {sizes.text:,} characters")
    met &= compare("in host.kernel", partial(judge_seconds, with_long_kernel), sizes.text)
    print(f"limit: {MOST_GROWTH} times as long for ten times the size")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
