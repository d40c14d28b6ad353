"""Changes to the part of the agent's memory that outlasts a boot. Each function gives the memory as it is afterwards."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from gpurdma.agent import baseline as baselines
from gpurdma.agent import faults, lasting
from gpurdma.agent.memory import AgentMemory, without_results
from gpurdma.diagnosis import breakage
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.baseline import SetAside
from gpurdma.model.observations import Attempt, Pair
from gpurdma.model.resource import Status

_SET_ASIDE_IS_TOLD = timedelta(days=1)
_SKIPPED = Attempt(result="skipped")


def known(memory: AgentMemory) -> Status:
    """Give the devices and their results, with the baseline and the lasting faults that they are judged by."""
    pairs = lasting.applied(memory.pair_faults, memory.boot)
    return memory.boot.observed().but(pairs=pairs, baseline=memory.baseline_in_force)


def with_wrong_bytes(status: Status) -> list[Pair]:
    """List the pairs that show wrong bytes."""
    machine = Machine(status)
    return [pair for pair in status.known_pairs if breakage.wrong_bytes(machine.nic(pair), pair)]


def resumed(memory: AgentMemory, *, times_rails: bool) -> AgentMemory:
    """Take over a stored memory. One that was made of a report shows its lasting faults only in its pairs."""
    memory = after_tests(memory, memory.boot.observed(), {}, passes_count=False)
    if times_rails:
        return _with_slow_rails(memory)
    # Nothing would renew these figures.
    boot = memory.boot.with_results(pair.but(bandwidth=None) for pair in known(memory).known_pairs)
    return memory.but(boot=boot, pair_faults=lasting.without_rates(memory.pair_faults))


def after_tests(
    memory: AgentMemory, fresh: Status, driver_versions: Mapping[str, str | None], *, passes_count: bool
) -> AgentMemory:
    """Note the wrong bytes of a probe, and what its passes mend. Those of an outdated probe mend nothing."""
    if not passes_count:
        fresh = fresh.but(pairs=with_wrong_bytes(fresh))
    return memory.but(
        pair_faults=lasting.after_probe(memory.pair_faults, memory.boot, fresh, driver_versions)
    )


def after_timing(memory: AgentMemory, before: Status) -> AgentMemory:
    """Keep the streams that were slow or failed, and learn the rates that are new since `before`."""
    memory = _with_slow_rails(memory)
    if memory.baseline is None or memory.boot.ownership != "ours":
        return memory
    return memory.but(baseline=baselines.with_measured_rates(memory.baseline, before, known(memory)))


def _with_slow_rails(memory: AgentMemory) -> AgentMemory:
    return memory.but(pair_faults=lasting.with_slow_rails(memory.pair_faults, memory.boot, known(memory)))


def after_links(memory: AgentMemory, results: Iterable[tuple[str, bool]], wall: datetime) -> AgentMemory:
    """Note which NICs a check has joined with another node's, and whether each passed."""
    baseline = memory.baseline_in_force
    return memory.but(baseline=baselines.with_link_results(baseline, results, wall)) if baseline else memory


def on_another_machine(memory: AgentMemory, wall: datetime) -> AgentMemory:
    """Forget the faults of the machine that the stored baseline was about."""
    set_aside = SetAside(reason="OtherMachine", time=wall, message="none of its GPUs is in this machine")
    return memory.but(set_aside=set_aside, pair_faults=[], faults=[])


def set_aside_at(memory: AgentMemory, wall: datetime) -> SetAside | None:
    """Give what is still told of a baseline that was set aside. It gets its time here, and is told for a day."""
    set_aside = memory.set_aside
    if set_aside is None:
        return None
    if set_aside.time is None:
        return set_aside.but(time=wall)
    return set_aside if abs(wall - set_aside.time) < _SET_ASIDE_IS_TOLD else None


def relearnt(memory: AgentMemory, request: str) -> AgentMemory:
    """Forget the baseline, and what was held against it. Wrong bytes stay."""
    return memory.but(
        served_relearn=request,
        baseline=None,
        set_aside=None,
        pair_faults=lasting.without_rates(memory.pair_faults),
        faults=faults.without_holds(memory.faults),
    )


def cleared(memory: AgentMemory, *, force: bool) -> AgentMemory:
    """End the faults that are gone and still count, and the wrong bytes of pairs that have passed since.

    With `force` all wrong bytes end, and a pair whose last result shows them waits for a new one.
    """
    memory = memory.but(
        pair_faults=lasting.cleared(memory.pair_faults, force=force),
        faults=faults.without_holds(memory.faults),
    )
    if not force:
        return memory
    status = known(memory)
    wrong = with_wrong_bytes(status)
    pairs = [without_results(pair).but(dmabuf=_SKIPPED, peermem=_SKIPPED) for pair in wrong]
    nics = [without_results(nic) for nic in status.known_nics if any(pair.nic == nic.name for pair in wrong)]
    return memory.but(boot=memory.boot.with_results([*pairs, *nics]))
