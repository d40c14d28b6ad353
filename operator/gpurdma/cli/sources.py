"""Where commands get reports from: a file, standard input or the cluster."""

import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from gpurdma.cli.output import fail, some, warn
from gpurdma.model.resource import Capability, Status
from gpurdma.reportfile.limits import UnreadableError
from gpurdma.reportfile.reports import read_reports, report_from

if TYPE_CHECKING:
    from gpurdma.fleet.digests import ReportDigest
    from gpurdma.kube.api import Json
    from gpurdma.kube.client import Client

KubeconfigOption = Annotated[
    Path | None,
    typer.Option("--kubeconfig", metavar="FILE", help="The kubeconfig to use, as for kubectl."),
]
ContextOption = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig's context to use.")
]
SelectorOption = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="Only the nodes with these labels."),
]
AllOption = Annotated[
    bool, typer.Option("--all", help="Show every group and every node's name, not one screen of them.")
]

NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_FILE_ENDINGS = (".json", ".yaml", ".yml", ".txt")


def load_reports(source: str, kubeconfig: Path | None = None, context: str | None = None) -> list[Capability]:
    """At least one report, each with a status that is yet to be judged. A file wins over a node."""
    if _names_a_node(source):
        return [_from_cluster(node_name(source), kubeconfig, context)]
    return _from_file(source)


def load_fleet(source: str) -> "dict[str, ReportDigest]":
    """A saved list by node. Stored verdicts stand, as the labels were made from those."""
    from gpurdma.diagnosis.judge import judge
    from gpurdma.fleet.digests import report_digest

    fleet = {}
    for report in _from_file(source):
        if not report.name:
            fail(f"{source}: a report has no name")
        if report.name in fleet:
            fail(f"{source}: it has two reports of {report.name}")
        status = report.status or Status()
        if status.model_fields_set and "path" not in status.model_fields_set:
            status = judge(status)
        stored = status.to_json() if status.model_fields_set else {}
        fleet[report.name] = report_digest(
            {"metadata": {"name": report.name}, "spec": report.spec.to_json(), "status": stored}
        )
    return fleet


def load_selected(selector: str, kubeconfig: Path | None, context: str | None) -> list[Capability]:
    """A report for each selected node. Where it has none, that is empty, and so will be judged unknown."""
    from gpurdma.fleet.digests import node_digest, report_digest
    from gpurdma.fleet.lapses import LAPSES
    from gpurdma.fleet.summary import present_reports
    from gpurdma.kube.api import NODES, REPORTS

    with cluster(kubeconfig, context) as client:
        nodes, _ = client.collect(NODES, node_digest, {"labelSelector": selector})
        names = {node.name for node in nodes} or fail(f"no node matches {selector}")
        listed, _ = client.collect(REPORTS, lambda item: item if item["metadata"]["name"] in names else None)
    stored = {item["metadata"]["name"]: item for item in listed if item}
    reports, lapsed = [], []
    for name, present in sorted(present_reports(nodes, map(report_digest, stored.values())).items()):
        if present.path is None:
            lapsed.append(name)
            reports.append(Capability(metadata={"name": name}))
        elif present.reason in LAPSES:
            lapsed.append(name)
            reports.append(_with_lapse(validated(name, stored[name]), present.reason))
        else:
            reports.append(validated(name, stored[name]))
    if lapsed:
        warn(f"there is no present report of {some(lapsed)}: `kubectl gpurdma status` says why")
    return reports


def _from_file(source: str) -> list[Capability]:
    # Reports have no cycles, and the collector would walk a fleet's millions of objects many times over.
    gc.disable()
    try:
        if source == "-":
            return read_reports(sys.stdin.buffer)
        with Path(source).open("rb") as stream:
            return read_reports(stream)
    except OSError as error:
        fail(f"cannot read {source}: {(error.strerror or str(error)).lower()}")
    except UnreadableError as error:
        fail(f"{'standard input' if source == '-' else source}: {error}")
    finally:
        gc.freeze()
        gc.enable()


def node_name(argument: str) -> str:
    """`kubectl get -o name` prints node/NAME."""
    return re.sub(r"^(nodes?|gpurdmacapability\.gpurdma\.io)/", "", argument)


def chosen_nodes(client: "Client", names: list[str], selector: str | None) -> list[str]:
    """Checked before anything is asked, so that a mistyped name leaves nothing half done."""
    from gpurdma.kube.api import METADATA_LIST, NODES, REPORTS, named

    client.get(REPORTS, {"limit": 1}, METADATA_LIST)
    if selector:
        query = {"labelSelector": selector}
        names, _ = client.collect(NODES, lambda node: node["metadata"]["name"], query, METADATA_LIST)
        return names or fail(f"no node matches {selector}")
    if missing := [name for name in names if not (name and client.find(named(NODES, name)))]:
        fail(f"there is no node named {', '.join(missing)}")
    return names


def _names_a_node(source: str) -> bool:
    if source.endswith(_FILE_ENDINGS) or not NODE_NAME.fullmatch(node_name(source)):
        return False
    with suppress(OSError):
        return not Path(source).exists() or Path(source).is_dir()
    return False


@contextmanager
def cluster(kubeconfig: Path | None, context: str | None, preface: str = "") -> Iterator["Client"]:
    """A client whose every failure ends the command with one line. `preface` is for having none at all."""
    from gpurdma.kube.api import ApiError
    from gpurdma.kube.client import Client
    from gpurdma.kube.credentials import ClusterError, find_credentials

    try:
        client = Client(partial(find_credentials, kubeconfig, context))
    except ClusterError as error:
        fail(f"{preface}{error}")
    try:
        yield client
    except ApiError as error:
        fail(_refusal_line(error.code, str(error)))
    except ClusterError as error:
        fail(str(error))


def _refusal_line(code: int, message: str) -> str:
    if code == 401:
        return "the cluster does not accept your credentials: log in again"
    if code == 403 and (denied := re.search(r'User "(.*?)" cannot (\w+) resource "(.*?)"', message)):
        return "no permission: {} may not {} {}".format(*denied.groups())
    if code == 404:
        # A missing object is caught where it is asked for, so this is a missing kind.
        return "gpurdma is not installed on this cluster: its CRD is missing"
    return message


def _from_cluster(name: str, kubeconfig: Path | None, context: str | None) -> Capability:
    from gpurdma.fleet.lapses import LAPSES
    from gpurdma.kube.api import REPORTS, named

    with cluster(kubeconfig, context, preface=f"{name} is not a file, and ") as client:
        if (stored := client.find(named(REPORTS, name))) is None:
            client.get(REPORTS, {"limit": 1})
        if not (stored and stored.get("status")):
            _fail_for_no_report(client, name, exists=stored is not None)
        _, reason = node_and_lapse(client, stored)
    if reason:
        warn(f"{LAPSES[reason]}. This is the last report of {name}.")
    return _with_lapse(validated(name, stored), reason)


def _fail_for_no_report(client: "Client", name: str, *, exists: bool) -> NoReturn:
    from gpurdma.kube.api import NODES, ApiError, named

    with suppress(ApiError):
        if not exists and client.find(named(NODES, name)) is None:
            fail(f"there is no node or file named {name}")
    fail(f"{name} has no report yet: `kubectl gpurdma status` says why")


def node_and_lapse(client: "Client", report: "Json") -> "tuple[Json | None, str | None]":
    """Fetch a report's Node, and give the reason why the verdict no longer stands, if any.

    A job's owner often may not read Nodes, and then learns what the report itself says.
    """
    from gpurdma.fleet.digests import node_digest, report_digest
    from gpurdma.fleet.lapses import NO_OWN_REPORT, lapse_of
    from gpurdma.kube.api import NODES, ApiError, named

    digest = report_digest(report)
    try:
        node = client.find(named(NODES, digest.name))
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        if not (reason := lapse_of(None, digest)):
            warn(f"you may not read the Node {digest.name}, so a reboot since its report would not show")
        return None, reason
    return node, lapse_of(node_digest(node), digest) if node else NO_OWN_REPORT


def _with_lapse(report: Capability, reason: str | None) -> Capability:
    """Note in the report that its verdict has lapsed, as the operator does for a silent agent."""
    return report.but(status=report.status.but(reason=reason)) if reason and report.status else report


def validated(name: str, stored: object) -> Capability:
    try:
        return report_from(stored)
    except UnreadableError as error:
        fail(f"{name}: {error}")
