"""The pods that a node's faults touch."""

from collections.abc import Mapping

from gpurdma.model.conclusions import Finding
from gpurdma.model.resource import Status
from gpurdma.model.text import natural
from gpurdma.model.users import User


def _devices(user: User, status: Status) -> set[str]:
    """Give a pod's GPUs, with the NICs that it is seen to send by, and those GPUs' rails.

    A pod that has lost its rail is not seen to send by it, and one whose transport is not known may merely have every
    NIC open.
    """
    rails = {name for gpu in status.known_gpus if gpu.pci in user.gpus for name in gpu.rail_names}
    sent_by = user.nics if user.transport in ("gpudirect", "host") else ()
    return {*user.gpus, *rails, *sent_by}


def _touched(fault: Finding, status: Status) -> list[User]:
    """Pick the pods that use a fault's devices. One that names no GPU and no NIC of the node touches all."""
    known = {gpu.pci for gpu in status.known_gpus} | {nic.name for nic in status.known_nics}
    named = known.intersection(fault.devices)
    return [user for user in status.users or () if not named or named & _devices(user, status)]


def with_touched_pods(status: Status, names: Mapping[str, str]) -> Status:
    """Give each fault the `pods` that it touches. `names` has their names by UID, and the others keep their UID."""

    def told(finding: Finding) -> Finding:
        pods = [names.get(user.pod_uid, user.pod_uid) for user in _touched(finding, status)]
        return finding.model_copy(update={"pods": sorted(pods, key=natural)}) if pods else finding

    return status.but(findings=[told(finding) if finding.fault else finding for finding in status.findings])
