"""The one way in which commands choose nodes, and fetch them with their reports."""

import gc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self, TypeVar

from gpurdma.cli.output import fail, warn
from gpurdma.cli.sources import NODE_NAME, node_name, require_crd
from gpurdma.fleet.digests import NodeDigest, node_digest
from gpurdma.kube.api import JSON, METADATA_LIST, NODES, REPORTS, Json, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.text import counted, listed

T = TypeVar("T")

_READERS = 8


class SelectionError(ClusterError):
    """The cluster does not have the nodes that were asked for."""


@dataclass(frozen=True)
class NodeSelection:
    """Nodes by their names, by their labels or by the pods on them. With none of these, it is every node."""

    names: list[str] = field(default_factory=list)
    selector: str | None = None
    pods: str | None = None
    """A selector for pods."""
    namespace: str | None = None
    """Where to look for those pods, if not everywhere."""

    @classmethod
    def from_arguments(
        cls,
        nodes: Sequence[str] | None = None,
        selector: str | None = None,
        pods: str | None = None,
        namespace: str | None = None,
    ) -> Self:
        """Read a command's arguments, and end it if they do not fit together."""
        names = list(dict.fromkeys(map(node_name, nodes or [])))
        for name in names:
            if not NODE_NAME.fullmatch(name):
                fail(f"{name!r} cannot be the name of a node")
        ways = {"by name": names, "with -l": selector, "with --pods": pods}
        used = [way for way, given in ways.items() if given]
        if len(used) > 1:
            fail(f"choose the nodes in one way, and not {' and '.join(used)}")
        if pods == "" or (namespace and not pods):
            fail("--pods needs a selector, such as job-name=train, and -n needs --pods")
        return cls(names, selector, pods, namespace)

    @property
    def is_every_node(self) -> bool:
        return not (self.names or self.selector or self.pods)

    def fetch_names(self, client: Client) -> list[str]:
        """Fetch the nodes' names. Do this before anything is asked, so that a mistyped one leaves nothing half done."""
        require_crd(client)
        return [node.name for node in self._fetch_nodes(client, METADATA_LIST)]

    def fetch_fleet(self, client: Client, keep: Callable[[Json], T]) -> tuple[list[NodeDigest], list[T]]:
        """Fetch the nodes, and what `keep` makes of their reports.

        A report has no labels to select by, so with a selector `keep` sees those of the other nodes too.
        """
        if self.names or self.pods:
            require_crd(client)
            nodes = self._fetch_nodes(client, JSON)
            reports = _fetch_named(client, REPORTS, [node.name for node in nodes])
            return nodes, [keep(report) for report in reports]
        # Parsed JSON has no cycles, and the collector would walk each page's million objects many times over.
        gc.disable()
        try:
            with ThreadPoolExecutor(1) as pool:
                listing = pool.submit(self._fetch_nodes, client, JSON)
                kept, _ = client.collect(REPORTS, keep)
                return listing.result(), kept
        finally:
            gc.enable()

    def fetch_reports(self, client: Client) -> tuple[list[NodeDigest], dict[str, Json]]:
        """Fetch the nodes, and by name the whole reports of those alone."""
        nodes = self._fetch_nodes(client, JSON)
        names = {node.name for node in nodes}
        kept, _ = client.collect(
            REPORTS, lambda report: report if report["metadata"]["name"] in names else None
        )
        return nodes, {report["metadata"]["name"]: report for report in kept if report}

    def _fetch_nodes(self, client: Client, accept: str) -> list[NodeDigest]:
        """Fetch at least one node. `accept` says how much of each a list is to hold."""
        if not (self.names or self.pods):
            nodes, _ = client.collect(NODES, node_digest, {"labelSelector": self.selector}, accept)
            if not nodes:
                raise SelectionError(
                    f"no node matches {self.selector}" if self.selector else "the cluster has no nodes"
                )
            return nodes
        names = self.names or self._nodes_of_pods(client)
        nodes = [node_digest(node) for node in _fetch_named(client, NODES, names)]
        found = {node.name for node in nodes}
        if missing := [name for name in names if name not in found]:
            complaint = f"there is no node named {listed(missing)}"
            # A pod can outlive its node, whereas a name that was typed is a slip.
            if self.names or not nodes:
                raise SelectionError(complaint)
            warn(complaint)
        return nodes

    def _nodes_of_pods(self, client: Client) -> list[str]:
        """Name the nodes of the selected pods. Finished pods count, as a failed job's nodes matter most."""
        path = f"{named('/api/v1/namespaces', self.namespace)}/pods" if self.namespace else "/api/v1/pods"
        places, _ = client.collect(path, _namespace_and_node, {"labelSelector": self.pods})
        if not places:
            raise SelectionError(f"no pod matches {self.pods}")
        namespaces = sorted({namespace for namespace, _ in places})
        if len(namespaces) > 1:
            raise SelectionError(
                f"pods in {listed(namespaces)} match {self.pods}: choose a namespace with -n"
            )
        nodes = [node for _, node in places if node]
        if not nodes:
            raise SelectionError(f"no pod that matches {self.pods} is on a node yet")
        if waiting := len(places) - len(nodes):
            warn(f"{counted(waiting, 'pod')} of {len(places):,} not yet on a node")
        return sorted(set(nodes))


def _namespace_and_node(pod: Json) -> tuple[str, str | None]:
    return pod["metadata"]["namespace"], pod["spec"].get("nodeName")


def _fetch_named(client: Client, collection: str, names: list[str]) -> list[Json]:
    """Fetch those of the named objects that exist."""
    with ThreadPoolExecutor(_READERS) as pool:
        found = pool.map(client.find, [named(collection, name) for name in names])
        return [each for each in found if each]
