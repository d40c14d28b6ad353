"""Gets reports for the commands: from a file or a folder, from standard input or from the cluster.

The cluster's code is imported late, so that a command on a saved report never loads it.
"""

import gc
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from gpurdma.cli.completion import complete_nodes
from gpurdma.cli.output import fail, warn
from gpurdma.model.resource import Capability, Status
from gpurdma.model.text import listed
from gpurdma.model.validity import NO_REPORT, WITHDRAWALS, grounds_of, state_of, why_withdrawn
from gpurdma.model.vocabulary import API_VERSION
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
NodesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NODE]...", help="Only these nodes.", autocompletion=complete_nodes),
]
FilesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--filename", "-f", metavar="FILE|DIR|-", help="Read saved reports, and not the cluster. Repeatable."
    ),
]
SelectorOption = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="Only the nodes with these labels."),
]
PodsOption = Annotated[
    str | None,
    typer.Option("--pods", metavar="SELECTOR", help="Only the nodes of the pods with these labels."),
]
PodsNamespaceOption = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Look for --pods here, and not everywhere."),
]
AllOption = Annotated[
    bool, typer.Option("--all", help="Show every group and every node's name, not one screen of them.")
]

NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
FILE_ENDINGS = (".json", ".yaml", ".yml", ".txt")


def node_name(argument: str) -> str:
    """Take the kind off a name, since `kubectl get -o name` prints node/NAME."""
    return re.sub(r"^(nodes?|gpurdmacapability\.gpurdma\.io)/", "", argument)


def is_file(argument: str) -> bool:
    """Say whether a file or a pipe has this name. It wins over a node or a pod of that name."""
    # Unlike pathlib, these take a name that is too long for a file.
    return os.path.exists(argument) and not os.path.isdir(argument)  # noqa: PTH110, PTH112


def names_a_node(argument: str) -> bool:
    """Tell a node's name from a file's, also from that of a file which is missing."""
    if argument.endswith(FILE_ENDINGS) or is_file(argument):
        return False
    return NODE_NAME.fullmatch(node_name(argument)) is not None


def load_file(source: str) -> list[Capability]:
    """Read at least one report from a file, or from standard input for "-"."""
    try:
        return _read_file(source)
    except UnreadableError as error:
        fail(str(error))


def _read_file(source: str) -> list[Capability]:
    """Read a file's reports, or raise an error that names the file."""
    title = "standard input" if source == "-" else source
    unknown_verdicts: dict[str, str] = {}
    # Reports have no cycles, and the collector would walk a fleet's millions of objects many times over.
    gc.disable()
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as stream:
            reports = read_reports(stream, unknown_verdicts.__setitem__)
    except OSError as error:
        raise UnreadableError(f"cannot read {title}: {(error.strerror or str(error)).lower()}") from None
    except UnreadableError as error:
        raise UnreadableError(f"{title}: {error}") from None
    finally:
        gc.freeze()
        gc.enable()
    if unknown_verdicts:
        example = next(iter(unknown_verdicts.values()))
        _warn_of_unknown_verdict(listed(unknown_verdicts), example)
    return reports


class SavedReports:
    """The reports in some files and folders, each with its file, read one file at a time.

    A file that the user has named must be readable. One in a folder need not be, as one node's full disk should not
    hide the other nodes: it is named in a warning, and noted in `skipped`.
    """

    def __init__(self, sources: Sequence[str]) -> None:
        if sources.count("-") > 1:
            fail("only one of the lists can come from standard input")
        self.sources = sources
        self.skipped: list[str] = []

    def __iter__(self) -> Iterator[tuple[str, Capability]]:
        file_of: dict[str, str] = {}
        for source in self.sources:
            for file, report in self._in_source(source):
                name = report.name or "(unnamed)"
                if name in file_of:
                    where = "" if file_of[name] == file else f", here and in {file_of[name]}"
                    fail(f"{file}: there are two reports of {name}{where}")
                file_of[name] = file
                yield file, report

    def _in_source(self, source: str) -> Iterator[tuple[str, Capability]]:
        if source == "-" or not os.path.isdir(source):  # noqa: PTH112
            yield from ((source, report) for report in load_file(source))
            return
        found = False
        # A name that starts with a dot is that of a draft, an editor's copy or a file system's own file.
        for file in sorted(each for each in Path(source).iterdir() if not each.name.startswith(".")):
            for report in self._in_folder_entry(file):
                found = True
                yield str(file), report
        if not found:
            fail(f"{source} holds no report")

    def _in_folder_entry(self, file: Path) -> list[Capability]:
        try:
            # Opening a pipe would wait for ever.
            if not os.path.isfile(file):  # noqa: PTH113
                raise UnreadableError(f"{file}: it is not a regular file")
            reports = _read_file(f"./{file}" if str(file) == "-" else str(file))
            if not all(report.name for report in reports):
                raise UnreadableError(f"{file}: a report has no name")
        except UnreadableError as error:
            warn(f"{error} (skipped)")
            self.skipped.append(str(file))
            return []
        return reports


def load_fleet(saved: SavedReports) -> "dict[str, ReportDigest]":
    """Read saved reports into one fleet, by node. Stored verdicts stand, as the labels were made from those."""
    from gpurdma.fleet.digests import report_digest
    from gpurdma.fleet.rejudging import judge_again

    fleet = {}
    for file, report in saved:
        if not report.name:
            fail(f"{file}: a report has no name")
        stored: Json = {"metadata": {"name": report.name}, "spec": report.spec.to_json()}
        status = report.status or Status()
        if "path" in status.model_fields_set:
            stored["status"] = status.to_json()
        elif status.model_fields_set:
            stored["status"] = judge_again(status).to_json()
        fleet[report.name] = report_digest(stored)
    return fleet


def validated(stored: "Json") -> Capability:
    """Validate a report from the cluster, or end the command."""
    try:
        return report_from(stored, _warn_of_unknown_verdict)
    except UnreadableError as error:
        fail(f"{stored['metadata']['name']}: {error}")


def _warn_of_unknown_verdict(nodes: str, unknown: str) -> None:
    warn(f"this version does not know the stored verdict of {nodes}, and judges afresh: {unknown}")


@contextmanager
def cluster(kubeconfig: Path | None, context: str | None, preface: str = "") -> Iterator["Client"]:
    """Give a client whose every failure ends the command with one line. `preface` is for having none at all."""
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
    if code == HTTPStatus.UNAUTHORIZED:
        return "the cluster does not accept your credentials: log in again"
    denied = re.search(r'User "(.*?)" cannot (\w+) resource "(.*?)"', message)
    if code == HTTPStatus.FORBIDDEN and denied:
        user, verb, resource = denied.groups()
        return f"no permission: {user} may not {verb} {resource}"
    if code == HTTPStatus.NOT_FOUND:
        # A missing object is caught where it is asked for, so this is a missing kind.
        return "gpurdma is not installed on this cluster: its CRD is missing"
    return message


def find_report(client: "Client", name: str) -> "Json | None":
    """Fetch a node's report, or None if it has not reported. A missing CRD is an error."""
    from gpurdma.kube.api import REPORTS, named

    stored = client.find(named(REPORTS, name))
    if stored is None:
        require_crd(client)
    return stored if stored and stored.get("status") else None


def require_crd(client: "Client") -> None:
    """Fail if the reports' CRD is missing, which would otherwise look like a report that is missing."""
    from gpurdma.kube.api import METADATA_LIST, REPORTS, ApiError

    try:
        client.get(REPORTS, {"limit": 1}, METADATA_LIST)
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        # A job's owner may only get reports, but anybody may ask what the server has.
        client.get(f"/apis/{API_VERSION}")


def load_node(client: "Client", name: str) -> Capability:
    """Fetch one node's report, with the reason in it if its verdict is withdrawn."""
    stored = find_report(client, name) or _fail_for_no_report(client, name)
    _, reason = node_and_withdrawal(client, stored)
    if reason:
        warn(f"{WITHDRAWALS[reason]}. This is the last report of {name}.")
    return with_withdrawal(validated(stored), reason)


def _fail_for_no_report(client: "Client", name: str) -> NoReturn:
    from gpurdma.kube.api import NODES, ApiError, named

    with suppress(ApiError):
        if client.find(named(NODES, name)) is None:
            fail(f"there is no node or file named {name}")
    fail(f"{name} has no report yet: `kubectl gpurdma status` says why")


def node_and_withdrawal(client: "Client", report: "Json") -> "tuple[Json | None, str | None]":
    """Fetch a report's Node, and give the reason why the verdict does not stand, if there is one.

    A job's owner often may not read Nodes, and then learns what the report itself says.
    """
    from gpurdma.kube.api import NODES, ApiError, named

    name = report["metadata"]["name"]
    try:
        node = client.find(named(NODES, name))
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        reason = why_withdrawn(grounds_of(report), None)
        if reason is None:
            warn(f"you may not read the Node {name}, so a reboot since its report would not show")
        return None, reason
    if node is None:
        return None, NO_REPORT
    return node, why_withdrawn(grounds_of(report), state_of(node))


def with_withdrawal(report: Capability, reason: str | None) -> Capability:
    """Note in the report why its verdict is withdrawn, as the operator does for a silent agent."""
    if reason is None or report.status is None:
        return report
    return report.but(status=report.status.but(reason=reason))
