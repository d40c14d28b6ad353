"""When the agent should end, to be started again.

A container's driver libraries and device nodes are those of the moment it started. One that started
before a driver, or outlived it, can be put right in no other way.
"""

from gpurdma.agent.results.coverage import is_broken
from gpurdma.agent.settings import Settings
from gpurdma.diagnosis.breakage import gpu_is_broken
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model import vocabulary as words
from gpurdma.model.resource import Status

_NO_DEVICE_NODE = (words.NOT_VISIBLE, "ENOENT", "EPERM", "EACCES", "ENODEV", "ENXIO")
_NO_DRIVER = (
    *(words.LIBRARY_MISSING, words.SYMBOL_MISSING, "CUDA_ERROR_STUB_LIBRARY"),
    *("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "NVML_ERROR_LIB_RM_VERSION_MISMATCH"),
    # How the runtimes say that a device node is missing or forbidden.
    *("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_INVALID_DEVICE", "CUDA_ERROR_OPERATING_SYSTEM"),
    *("CUDA_ERROR_UNKNOWN", "HSA_STATUS_ERROR_OUT_OF_RESOURCES", *_NO_DEVICE_NODE),
)


def container_is_behind(fresh: Status) -> bool:
    """The kernel has a driver for a device, and the probe lacked its library or its device node."""
    exports = [g.export for g in fresh.known_gpus if g.export and not (g.bound_to or gpu_is_broken(g))]
    controls = [nic.control for nic in fresh.known_nics if nic.control]
    return any(export.stage in ("load", "init") and export.error in _NO_DRIVER for export in exports) or any(
        control.stage == "open" and control.error in _NO_DEVICE_NODE for control in controls
    )


def may_be_refused(known: Status, scanned: Status) -> bool:
    """Say whether a GPU is lost or broken. The container toolkit may then start no new container, not even ours."""
    machine = Machine(known)
    on_the_bus = {gpu.pci for gpu in scanned.known_gpus if not gpu.lost}
    left_out_and_lost = set(known.host.excluded_gpus or ()) - on_the_bus
    return bool(left_out_and_lost) or any(is_broken(machine, gpu) for gpu in machine.gpus)


def least_lifetime(restarts: int, *, devices_changed: bool, settings: Settings) -> float:
    """Where nothing has changed, a restart is a guess, and guesses grow rarer.

    The default is as long as a container must run for the kubelet to forget its earlier exits.
    """
    if devices_changed:
        return settings.restart_after / 10
    longest = max(settings.reprobe_interval, settings.restart_after)
    return min(settings.restart_after * 2.0 ** min(restarts, 30), longest)
