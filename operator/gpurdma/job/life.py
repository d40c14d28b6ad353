"""When a pod ran, how its containers ended, and by which addresses its peers know it."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from gpurdma.job import spec
from gpurdma.job.member import Ending, Life
from gpurdma.kube.api import Json
from gpurdma.model.text import clipped
from gpurdma.model.views import sequence

_SIGNALS = {130: "SIGINT", 137: "SIGKILL", 143: "SIGTERM"}
"""The exit codes of a process that somebody else has ended."""


def uid_on_node(pod: Json) -> str:
    """Give the UID by which a pod's node knows it. That of a static pod differs from its mirror's."""
    metadata = pod["metadata"]
    return str(metadata.get("annotations", {}).get("kubernetes.io/config.mirror") or metadata["uid"])


def container_statuses(pod: Json) -> dict[str, Json]:
    """Give the status of each container by its name, with those of the init containers."""
    lists = (pod["status"].get(name, []) for name in ("containerStatuses", "initContainerStatuses"))
    return {each["name"]: each for statuses in lists for each in statuses}


def has_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def why_unplaced(pod: Json) -> str:
    """Give the scheduler's words on a pod that is on no node, if it has any."""
    conditions = pod["status"].get("conditions", [])
    return next((each.get("message", "") for each in conditions if each["type"] == "PodScheduled"), "")


def _time(written: str | None) -> datetime | None:
    return datetime.fromisoformat(written) if written else None


def _container_ending(terminated: Json, *, is_over: bool) -> Ending | None:
    """Read how one run of a container ended. The kubelet gives no time where it lost sight of the container."""
    time = _time(terminated.get("finishedAt"))
    code = terminated.get("exitCode", 0)
    if time is None:
        return None
    if terminated.get("reason") == "OOMKilled":
        return Ending(time, "was killed for lack of memory (OOMKilled)", "memory", is_over)
    if code in _SIGNALS:
        return Ending(time, f"was killed ({_SIGNALS[code]}, exit code {code})", "killed", is_over)
    return Ending(time, f"exited with code {code}", "failed" if code else "done", is_over)


def _endings(pod: Json, containers: Collection[str]) -> Iterator[Ending]:
    """Find each time that one of these containers ended, or that the pod was told to."""
    for name, status in container_statuses(pod).items():
        is_over = "running" not in status.get("state", {})
        for state in (status.get("lastState", {}), status.get("state", {})):
            ending = _container_ending(state.get("terminated", {}), is_over=is_over)
            if ending and name in containers:
                yield ending
    for condition in pod["status"].get("conditions", []):
        time = _time(condition.get("lastTransitionTime"))
        if time and (condition["type"], condition["status"]) == ("DisruptionTarget", "True"):
            yield Ending(time, f"was evicted ({clipped(condition.get('reason', ''), 60)})", "killed")
    if deadline := _time(pod["metadata"].get("deletionTimestamp")):
        grace = timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0))
        yield Ending(deadline - grace, "was deleted", "killed")


def _addresses(pod: Json) -> frozenset[str]:
    own = [each.get("ip") for each in pod["status"].get("podIPs", [])]
    attached = [address for each in spec.attached_networks(pod) for address in sequence(each.get("ips"))]
    return frozenset(each for each in (pod["status"].get("podIP"), *own, *attached) if isinstance(each, str))


def read_life(pod: Json, containers: Collection[str]) -> Life:
    """Describe a pod's life. Only the endings of these containers count, as a sidecar's says nothing of the job."""
    endings = sorted(_endings(pod, containers), key=lambda ending: ending.time)
    runs = [
        run
        for status in container_statuses(pod).values()
        for state in (status.get("lastState", {}), status.get("state", {}))
        for run in state.values()
    ]
    created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
    starts = [_time(pod["status"].get("startTime")), *(_time(run.get("startedAt")) for run in runs)]
    # A container that never started is stamped 1970.
    started = min((time for time in starts if time and time.timestamp() > 0), default=created)
    ended = None
    if has_finished(pod):
        finishes = (_time(run.get("finishedAt")) for run in runs)
        ended = max(filter(None, finishes), default=None)
    on_host = pod["spec"].get("hostNetwork")
    return Life(
        started=started,
        ended=ended,
        is_running=pod["status"].get("phase") == "Running",
        has_finished=has_finished(pod),
        endings=tuple(endings),
        addresses=_addresses(pod),
        hostname=pod["spec"].get("nodeName", "")
        if on_host
        else pod["spec"].get("hostname") or pod["metadata"]["name"],
    )
