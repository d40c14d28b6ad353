"""Asks the three sources about each pod of a job: its container, its node and its logs.

No more requests are under way at once than a client has connections, however many pods there are.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from gpurdma.cli.job import nodes, pod_logs
from gpurdma.cli.render.terminal import console
from gpurdma.job import fetch, launchers, life, spec
from gpurdma.job.answer import JobFinding
from gpurdma.job.container import Container
from gpurdma.job.logged import JobLogs, PodLogs
from gpurdma.job.member import JobNode, Member
from gpurdma.job.seating import seated
from gpurdma.kube.api import Json
from gpurdma.kube.client import CONNECTIONS, Client
from gpurdma.model.users import User

T = TypeVar("T")
R = TypeVar("R")

MOST_ENTERED_ALIKE = 8


@dataclass(frozen=True)
class Question:
    """The user's options that bear on how pods are judged."""

    container: str | None = None
    libraries: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    """The fields of each report's status to replace before it is judged."""


class Gathered(NamedTuple):
    """The pods, and the findings that come from their logs and from ResourceSlices."""

    members: list[Member]
    findings: list[JobFinding]


class _Pod(NamedTuple):
    """A pod with what is known of it before it is entered."""

    pod: Json
    stated: fetch.Stated
    node: JobNode | None
    user: User | None

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])


def _each(doing: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Work on a few items at once, under a progress bar where standard error is a terminal."""
    screen = console(stderr=True)
    columns = (doing, BarColumn(30), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        with progress:
            return list(progress.track(pool.map(work, items), total=len(items)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _user(pod: Json, node: JobNode | None) -> User | None:
    """Find what the node's kernel shows of a pod. A report that does not stand shows nothing."""
    users = node.status.users if node and node.status and not node.lapse else None
    return next((user for user in users or () if user.pod_uid == life.uid_on_node(pod)), None)


def _read_specs(client: Client, pods: Sequence[Json], question: Question) -> list[_Pod]:
    names = sorted({pod["spec"].get("nodeName") for pod in pods} - {None})
    reports = _each(
        "Reading the nodes' reports", partial(nodes.fetch_node, client, settings=question.settings), names
    )
    by_name = dict(zip(names, reports, strict=True))
    config_map = cache(partial(fetch.fetch_config_map, client, pods[0]["metadata"]["namespace"]))

    def read(pod: Json) -> _Pod:
        chosen = question.container
        name = chosen if chosen and chosen in spec.containers(pod) else spec.main_container(pod)
        stated = fetch.fetch_stated(client, pod, name, config_map)
        stated = stated._replace(container=replace(stated.container, named_libraries=question.libraries))
        node = by_name.get(pod["spec"].get("nodeName"))
        return _Pod(pod, stated, node, _user(pod, node))

    return _each("Reading the pods' specs", read, pods)


def _likeness(each: _Pod) -> Hashable:
    """Give all that a look inside hangs on. A pod that has ended, or whose node is not healthy, is like no other."""
    status = each.node.status if each.node else None
    if not (status and status.healthy) or fetch.why_not_running(each.pod, each.stated.container.name):
        return each.name
    return (
        repr(replace(each.stated.container, command=())),
        repr(each.stated.environment),
        tuple(gpu.pci for gpu in status.known_gpus),
        tuple((nic.name, nic.pci, nic.network) for nic in status.known_nics),
        each.user and each.user.transport,
    )


def _look_inside(client: Client, pods: Sequence[_Pod]) -> tuple[dict[str, Container], dict[str, Container]]:
    """Enter the first few pods of each likeness. Give their containers, and for each other pod that of its like."""
    likeness = {each.name: _likeness(each) for each in pods}
    counts: Counter[Hashable] = Counter()
    chosen = []
    for each in pods:
        counts[likeness[each.name]] += 1
        if counts[likeness[each.name]] <= MOST_ENTERED_ALIKE:
            chosen.append(each)
    containers = _each("Looking inside", lambda each: fetch.enter(client, each.pod, each.stated), chosen)
    entered = {each.name: container for each, container in zip(chosen, containers, strict=True)}
    samples: dict[Hashable, Container] = {}
    for name, container in entered.items():
        if likeness[name] not in samples or container.inside:
            samples[likeness[name]] = container
    borrowed = {
        each.name: replace(samples[likeness[each.name]], command=each.stated.container.command)
        for each in pods
        if each.name not in entered
    }
    return entered, borrowed


def _logged_containers(each: _Pod, question: Question) -> list[str]:
    judged = each.stated.container.name
    return [judged] if question.container == judged else spec.gpu_containers(each.pod) or [judged]


def _read_logs(client: Client, pods: Sequence[_Pod], question: Question) -> list[PodLogs]:
    """Read every pod's logs. After Ctrl-C, those that are under way are not read to their ends."""
    is_over = threading.Event()

    def read(each: _Pod) -> PodLogs:
        return pod_logs.read(client, each.pod, _logged_containers(each, question), is_over)

    try:
        return _each("Reading the logs", read, pods)
    finally:
        is_over.set()


def _lacks_nics(each: _Pod) -> bool:
    """Say whether neither the spec nor the Node names a way to a NIC, so that a DRA driver may be that way."""
    container = each.stated.container
    return not (container.privileged or container.device_sources or (each.node and each.node.offered))


def _nic_drivers(client: Client, pods: Sequence[_Pod]) -> dict[str, set[str]]:
    """Name the DRA drivers for NICs on each node where a pod's fix may need them."""
    unserved = {each.node.name: each.node for each in pods if each.node and _lacks_nics(each)}
    found = _each(
        "Reading the nodes' devices", partial(nodes.fetch_nic_drivers, client), list(unserved.values())
    )
    return dict(zip(unserved, found, strict=True))


def gather(client: Client, pods: Sequence[Json], question: Question) -> Gathered:
    """Learn all that the caller's rights allow of these pods, which are of one namespace."""
    known = _read_specs(client, pods, question)
    with_gpus = [each for each in known if each.stated.container.asks_for_gpu or each.user] or known
    judged = {each.name for each in with_gpus}
    entered, borrowed = _look_inside(client, [each for each in with_gpus if each.node])
    logs = _read_logs(client, known, question)
    nic_drivers = _nic_drivers(client, with_gpus)

    job_logs = JobLogs({each.name: log for each, log in zip(known, logs, strict=True)})
    members = []
    for each, log in zip(known, logs, strict=True):
        unseen = list(log.unseen)
        if each.node is None:
            unseen.append(f"its node: {life.why_unplaced(each.pod) or 'it is on none yet'}")
        member = Member(
            name=each.name,
            life=life.read_life(each.pod, _logged_containers(each, question)),
            node=each.node,
            has_gpu=each.name in judged,
            names_peers=launchers.names_peers(each.pod, each.stated.container.name),
            user=each.user,
            logged=job_logs.of_pod(each.name),
            unseen=tuple(unseen),
        )
        if each.node and member.has_gpu:
            own = entered.get(each.name, each.stated.container)
            member = seated(member, own, borrowed.get(each.name), nic_drivers.get(each.node.name, ()))
        members.append(member)
    of_logs = job_logs.findings({each.name: each.node for each in known if each.node})
    return Gathered(members, [*of_logs, *nodes.why_claims_wait(client, pods)])
