"""How far a GPU's results go: what they show, and whether it may be opened while it is in use."""

from gpurdma.diagnosis.breakage import gpu_is_broken
from gpurdma.diagnosis.outcomes import Machine, Outcome, gpu_grounds, interrupted
from gpurdma.model.observations import Gpu, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import GPU_BUSY, GPU_RESERVED, MIG_UNAVAILABLE, ROUTES, WORKER_STUCK


def is_broken(machine: Machine, gpu: Gpu) -> bool:
    return gpu_is_broken(gpu) or gpu.pci in machine.faulty_gpus or gpu.pci in machine.gpus_awaiting_reboot


def passes(machine: Machine, gpu: Gpu) -> bool:
    return any(machine.gpu_outcome(gpu, route).passed for route in ROUTES)


def export_is_known(gpu: Gpu) -> bool:
    grounds = gpu_grounds(gpu, "dmabuf")
    return gpu.export is not None and (grounds is None or grounds.outcome is Outcome.FAIL)


def is_settled(machine: Machine, gpu: Gpu) -> bool:
    """Trying again could not give it a better path. A broken GPU may be reset at any moment."""
    dmabuf, peermem = (machine.gpu_outcome(gpu, route) for route in ROUTES)
    decided = dmabuf.passed or Outcome.UNKNOWN not in (dmabuf, peermem)
    decided &= Outcome.UNKNOWN not in machine.rail_outcomes("dmabuf").values()
    return decided and export_is_known(gpu) and not is_broken(machine, gpu)


def has_result(machine: Machine, gpu: Gpu) -> bool:
    return passes(machine, gpu) or is_settled(machine, gpu) or is_broken(machine, gpu)


def was_left_alone(gpu: Gpu) -> bool:
    if gpu.export is None or gpu.export.result != "skipped":
        return False
    return gpu.export.error in (GPU_BUSY, GPU_RESERVED) or (
        gpu.export.error == MIG_UNAVAILABLE and bool(gpu.busy)
    )


def has_nothing_to_gain(machine: Machine, gpu: Gpu) -> bool:
    """Say whether opening it could only repeat what is known: it has a verdict, or no rail's control passes."""
    if is_broken(machine, gpu):
        return False
    controls = [machine.nic(pair).control for pair in machine.rails[gpu.pci]]
    can_move_bytes = any(control and control.result == "ok" for control in controls)
    return has_result(machine, gpu) or (export_is_known(gpu) and not can_move_bytes)


def was_opened(gpu: Gpu) -> bool:
    """The last attempt made a context on it, or may have."""
    export = gpu.export
    if export is None or export.result == "skipped" or export.error == WORKER_STUCK:
        return False
    return export.stage not in ("load", "init") or (export.stage == "init" and interrupted(export))


def is_untried(machine: Machine, pair: Pair) -> bool:
    nic = machine.nic(pair)
    obstacle = nic.down or nic.port_error or (nic.control is not None and nic.control.result == "failed")
    return not obstacle and all(a is None or a.result == "skipped" for a in (pair.dmabuf, pair.peermem))


def is_new(machine: Machine, pair: Pair) -> bool:
    """It became a rail after the GPU's last probe. One that the probe could not reach is marked skipped."""
    return pair.dmabuf is None and pair.peermem is None and is_untried(machine, pair)


def had_its_chance(machine: Machine, gpu: Gpu) -> bool:
    """A GPU in use is opened once at most for a result, and never because a port or a VF changed."""
    lacks_a_rail = export_is_known(gpu) and any(is_untried(machine, pair) for pair in machine.rails[gpu.pci])
    return lacks_a_rail or (was_opened(gpu) and bool(gpu.busy))


def as_reported(known: Status) -> Machine:
    """A GPU's verdict stands while a rail that joined it later waits for a test, as after a repair."""
    machine = Machine(known)
    gpus, left_out = [], set()
    for gpu in known.known_gpus:
        rails = [machine.pairs[gpu.pci].get(name) or Pair(gpu=gpu.pci, nic=name) for name in gpu.rail_names]
        waiting = {pair.nic for pair in rails if is_new(machine, pair)}
        tried = [pair for pair in rails if pair.nic not in waiting]
        if waiting and known.shortened and any(not machine.nic(pair).down for pair in tried):
            # Resumed from a shortened report, in which one rail spoke for all that said the same.
            left_out |= {(gpu.pci, name) for name in waiting}
        elif waiting and tried:
            narrowed = gpu.but(rails=[pair.nic for pair in tried])
            if passes(Machine(known.but(gpus=[narrowed])), narrowed):
                gpu = narrowed
                left_out |= {(gpu.pci, name) for name in waiting}
        gpus.append(gpu)
    pairs = [pair for pair in known.known_pairs if (pair.gpu, pair.nic) not in left_out]
    return Machine(known.but(gpus=gpus, pairs=pairs, shortened=(known.shortened and bool(left_out)) or None))


def with_a_new_chance(before: Status, after: Status) -> set[str]:
    """The GPUs that a rail came within reach of, and that a probe could now do better for."""
    testable = {nic.name for nic in before.known_nics if nic.testable}
    had = {(gpu.pci, name) for gpu in before.known_gpus for name in testable.intersection(gpu.rail_names)}
    machine = Machine(after)
    return {
        gpu.pci
        for gpu in machine.gpus
        for pair in machine.rails[gpu.pci]
        if machine.nic(pair).testable
        and (gpu.pci, pair.nic) not in had
        and not (machine.pair_grounds(gpu, pair, "dmabuf").outcome.passed and is_settled(machine, gpu))
    }
