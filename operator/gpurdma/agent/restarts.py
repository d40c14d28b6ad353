"""When the agent should end, to be started again.

A container's driver libraries and device nodes are those of the moment it started. One that started
before a driver, or outlived it, can be put right in no other way.
"""

from gpurdma.agent.settings import Settings
from gpurdma.diagnosis.outcomes import interrupted
from gpurdma.model.observations import Attempt
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import NO_PROVIDER


def container_is_behind(fresh: Status) -> bool:
    """The kernel has a driver for a device, and the probe could not reach it."""

    def refused(attempt: Attempt | None, *stages: str) -> bool:
        if attempt is None or attempt.result != "failed" or attempt.stage not in stages:
            return False
        return (
            not interrupted(attempt) and attempt.error != NO_PROVIDER and "MEM" not in (attempt.error or "")
        )

    gpus = (gpu.bound_to is None and refused(gpu.export, "load", "init") for gpu in fresh.gpus or ())
    nics = (not nic.hidden and refused(nic.control, "open") for nic in fresh.nics or ())
    return any(gpus) or any(nics)


def least_lifetime(restarts: int, *, devices_changed: bool, settings: Settings) -> float:
    """Where nothing has changed, a restart is a guess, and guesses grow rarer.

    The default is as long as a container must run for the kubelet to forget its earlier exits.
    """
    if devices_changed:
        return settings.restart_after / 10
    longest = max(settings.reprobe_interval, settings.restart_after)
    return min(settings.restart_after * 2.0 ** min(restarts, 30), longest)
