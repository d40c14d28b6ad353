"""A GID index that a variable pins, held against the GIDs that the container's RoCE rails have."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpurdma.diagnosis.libraries.process import Conflict
from gpurdma.diagnosis.libraries.rules import GidVariable
from gpurdma.job.container import Gid
from gpurdma.job.placement import JobOnNode
from gpurdma.model.observations import Nic
from gpurdma.model.text import listed

_DEFAULT_GIDS = 2
"""The kernel keeps a port's first entries for its link-local address, once for each version of RoCE."""


class _Flaw(NamedTuple):
    """What is wrong with one entry. `text` has a place for the NICs that it concerns."""

    text: str
    severity: Literal["error", "warning"] = "error"


_EMPTY = _Flaw(
    "names an entry that is empty on {} in the pod's own network, so connecting fails in ibv_modify_qp"
)
_LINK_LOCAL = _Flaw("names a link-local GID on {}, which no router forwards, so connecting times out")
_VERSION_1 = _Flaw("names a GID of RoCE v1 on {}, which no router forwards and which has no ECN", "warning")
_NOT_TRIED = _Flaw("is not the index of the GID with which {} passed", "warning")


def _is_version_1(gid: Gid) -> bool:
    return gid.kind.endswith("v1")


def _flaw_in_table(index: int, table: Sequence[Gid]) -> _Flaw | None:
    """Hold an index against a device's own GIDs. An entry is wrong only where the device has a better one."""
    pinned = next((gid for gid in table if gid.index == index), None)
    if pinned is None:
        return _EMPTY
    routable = [gid for gid in table if not gid.is_link_local]
    if pinned.is_link_local and routable:
        return _LINK_LOCAL
    return _VERSION_1 if _is_version_1(pinned) and not all(map(_is_version_1, routable or table)) else None


def _flaw_by_report(index: int, nic: Nic, *, host_network: bool) -> _Flaw | None:
    """Hold an index against the one that the probe used, which is of the host's network."""
    best = nic.fabric_gid_index
    if best is None or index == best:
        return None
    if index < min(best, _DEFAULT_GIDS) and nic.subnet:
        return _LINK_LOCAL
    return _NOT_TRIED if host_network else None


def _flaw(job: JobOnNode, nic: Nic, index: int) -> _Flaw | None:
    """Find what is wrong with an index on one rail. Of several virtual functions, one that is right will do."""
    names = job.names_of(nic)
    if nic.network != "roce" or not names:
        return None
    # Only the first port's table is read.
    tables = [device.gids for device in job.devices if device.name in names and ":" not in nic.name]
    if not tables or None in tables:
        return _flaw_by_report(index, nic, host_network=job.container.host_network)
    flaws = [_flaw_in_table(index, table or ()) for table in tables]
    return flaws[0] if all(flaws) else None


def wrong_index(job: JobOnNode, variable: GidVariable) -> Conflict | None:
    """Find a pinned index that leaves one of the job's GPUs no rail with a good GID."""
    value = job.value(variable.name)
    index = None if value is None else variable.index(value)
    if index is None:
        return None
    flaws = {nic.name: flaw for nic in job.rails if (flaw := _flaw(job, nic, index))}
    # A job that sees more GPUs than it has may be spared. One that has them all uses every rail.
    is_spared = job.gpu_count < len(job.gpus) and not job.stranded(
        nic for nic in job.rails if nic.name not in flaws
    )
    if not flaws or is_spared:
        return None
    worst = min(flaws.values(), key=lambda flaw: flaw.severity != "error")
    nics = listed(name for name, flaw in flaws.items() if flaw == worst)
    # In a pod's own network an index changes from one start to the next.
    best = {nic.fabric_gid_index for nic in job.rails} - {index}
    is_steady = (
        job.container.host_network and len(best) == 1 and None not in best and len(flaws) == len(job.rails)
    )
    better = str(best.pop()) if is_steady else variable.automatic
    return Conflict(variable.name, worst.text.format(nics), better, severity=worst.severity)
