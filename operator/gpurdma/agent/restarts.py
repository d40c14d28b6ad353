"""When the agent should end, to be started again.

A container's driver libraries and device nodes are those of the moment it started. One that started
before a driver, or outlived it, can be put right in no other way.
"""

from gpurdma.agent.coverage import is_broken
from gpurdma.agent.settings import AgentSettings
from gpurdma.diagnosis.breakage import gpu_is_broken
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Gpu, Nic
from gpurdma.model.resource import Status


def container_is_behind(fresh: Status) -> bool:
    """Say whether the kernel has a driver for a device, and the probe lacked its library or its device node."""
    return any(map(_lacks_gpu_driver, fresh.known_gpus)) or any(map(_lacks_device_node, fresh.known_nics))


def _lacks_gpu_driver(gpu: Gpu) -> bool:
    if gpu.export is None or gpu.bound_to or gpu_is_broken(gpu):
        return False
    signs = (
        words.LIBRARY_MISSING,
        words.SYMBOL_MISSING,
        *words.NO_DEVICE_NODE,
        *gpu.maker.errors.stale_container,
    )
    return gpu.export.stage in ("load", "init") and gpu.export.error in signs


def _lacks_device_node(nic: Nic) -> bool:
    return (
        nic.control is not None and nic.control.stage == "open" and nic.control.error in words.NO_DEVICE_NODE
    )


def may_be_refused(known: Status, scanned: Status) -> bool:
    """Say whether a GPU is lost or broken. The container toolkit may then start no new container, not even ours."""
    machine = Machine(known)
    on_the_bus = {gpu.pci for gpu in scanned.known_gpus if not gpu.lost}
    left_out_and_lost = set(known.host.excluded_gpus or ()) - on_the_bus
    return bool(left_out_and_lost) or any(is_broken(machine, gpu) for gpu in machine.gpus)


def devices_differ(before: Status, after: Status) -> bool:
    """Say whether a new container would be given other libraries or device nodes than one that started `before`."""

    def given(status: Status) -> object:
        nics = [nic.name for nic in status.known_nics if not nic.hidden]
        gpus = [(gpu.pci, gpu.bound_to, gpu.lost) for gpu in status.known_gpus]
        return status.fingerprint, nics, gpus

    return given(before) != given(after)


def least_lifetime(restarts: int, *, devices_changed: bool, settings: AgentSettings) -> float:
    """Give how long the agent runs before it may end. Where nothing has changed that is a guess, and grows rarer.

    The default is as long as a container must run for the kubelet to forget its earlier exits.
    """
    if devices_changed:
        return settings.restart_after / 10
    longest = max(settings.reprobe_interval, settings.restart_after)
    return min(settings.restart_after * 2.0 ** min(restarts, 30), longest)
