"""How far a GPU's results go: what they show, and whether it may be opened while it is in use."""

from gpurdma.diagnosis.breakage import gpu_is_broken
from gpurdma.diagnosis.outcomes import Machine, Outcome, gpu_grounds, interrupted
from gpurdma.model.observations import Gpu, Pair, has_worked
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import GPU_BUSY, GPU_RESERVED, MIG_UNAVAILABLE, ROUTES, WORKER_STUCK


def is_broken(machine: Machine, gpu: Gpu) -> bool:
    """Say whether the GPU is lost or faulty, or stopped until a reboot."""
    return gpu_is_broken(gpu) or gpu.pci in machine.faulty_gpus or gpu.pci in machine.gpus_awaiting_reboot


def passes(machine: Machine, gpu: Gpu) -> bool:
    return any(machine.gpu_outcome(gpu, route).passed for route in ROUTES)


def export_is_known(gpu: Gpu) -> bool:
    """Say whether a probe has shown that the GPU exports a dma-buf, or that it does not."""
    grounds = gpu_grounds(gpu, "dmabuf")
    return gpu.export is not None and (grounds is None or grounds.outcome is Outcome.FAIL)


def is_settled(machine: Machine, gpu: Gpu) -> bool:
    """Say whether trying again could not give it a better path. A broken GPU may be reset at any moment."""
    dmabuf = machine.gpu_outcome(gpu, "dmabuf")
    peermem = machine.gpu_outcome(gpu, "peermem")
    is_decided = dmabuf.passed or Outcome.UNKNOWN not in (dmabuf, peermem)
    rails_are_decided = Outcome.UNKNOWN not in machine.rail_outcomes("dmabuf").values()
    return is_decided and rails_are_decided and export_is_known(gpu) and not is_broken(machine, gpu)


def has_result(machine: Machine, gpu: Gpu) -> bool:
    return passes(machine, gpu) or is_settled(machine, gpu) or is_broken(machine, gpu)


def has_nothing_to_gain(machine: Machine, gpu: Gpu) -> bool:
    """Say whether opening it could only repeat what is known: it has a verdict, or no rail's control passes."""
    if is_broken(machine, gpu):
        return False
    controls = [machine.nic(pair).control for pair in machine.rails[gpu.pci]]
    can_move_bytes = any(map(has_worked, controls))
    return has_result(machine, gpu) or (export_is_known(gpu) and not can_move_bytes)


def was_left_alone(gpu: Gpu) -> bool:
    """Say whether the last probe kept off the GPU for a job's sake."""
    if gpu.export is None or gpu.export.result != "skipped":
        return False
    if gpu.export.error == MIG_UNAVAILABLE:
        return bool(gpu.busy)
    return gpu.export.error in (GPU_BUSY, GPU_RESERVED)


def was_opened(gpu: Gpu) -> bool:
    """Say whether the last attempt made a context on it, or may have."""
    export = gpu.export
    if export is None or export.result == "skipped" or export.error == WORKER_STUCK:
        return False
    if export.stage == "init":
        return interrupted(export)
    return export.stage != "load"


def was_tried(pair: Pair) -> bool:
    """Say whether a probe has made an attempt on this pair, which it does only on a port that is up."""
    return any(attempt and attempt.result != "skipped" for attempt in (pair.dmabuf, pair.peermem))


def is_untried(machine: Machine, pair: Pair) -> bool:
    """Say whether a rail has no attempt, although nothing is known to stand in the way of one."""
    nic = machine.nic(pair)
    control_failed = nic.control is not None and nic.control.result == "failed"
    if nic.down or nic.port_error or control_failed:
        return False
    return not was_tried(pair)


def is_new(machine: Machine, pair: Pair) -> bool:
    """Say whether it became a rail after the GPU's last probe. One that the probe could not reach is skipped."""
    return pair.dmabuf is None and pair.peermem is None and is_untried(machine, pair)


def had_its_chance(machine: Machine, gpu: Gpu) -> bool:
    """Say whether even `when-safe` leaves it alone under a job: it opens a GPU once, and never for a changed port."""
    lacks_a_rail = export_is_known(gpu) and any(is_untried(machine, pair) for pair in machine.rails[gpu.pci])
    return lacks_a_rail or (was_opened(gpu) and bool(gpu.busy))


def as_reported(known: Status) -> Machine:
    """Leave out the rails that wait for their first test beside others that pass, as after a repair.

    The GPU's verdict stands meanwhile.
    """
    machine = Machine(known)
    gpus = []
    left_out: set[tuple[str, str]] = set()
    for gpu in known.known_gpus:
        rails = [machine.pairs[gpu.pci].get(name) or Pair(gpu=gpu.pci, nic=name) for name in gpu.rail_names]
        waiting = {pair.nic for pair in rails if is_new(machine, pair)}
        narrowed = gpu.but(rails=[pair.nic for pair in rails if pair.nic not in waiting])
        if waiting and narrowed.rails and passes(Machine(known.but(gpus=[narrowed])), narrowed):
            gpus.append(narrowed)
            left_out |= {(gpu.pci, name) for name in waiting}
        else:
            gpus.append(gpu)
    pairs = [pair for pair in known.known_pairs if (pair.gpu, pair.nic) not in left_out]
    return Machine(known.but(gpus=gpus, pairs=pairs))


def with_a_new_chance(before: Status, after: Status) -> set[str]:
    """Find the GPUs that a rail came within reach of. One that comes back may have other addresses than it had."""
    testable = {nic.name for nic in before.known_nics if nic.testable}
    had = {(gpu.pci, name) for gpu in before.known_gpus for name in testable.intersection(gpu.rail_names)}
    machine = Machine(after)
    return {
        gpu.pci
        for gpu in machine.gpus
        for pair in machine.rails[gpu.pci]
        if machine.nic(pair).testable and (gpu.pci, pair.nic) not in had
    }
