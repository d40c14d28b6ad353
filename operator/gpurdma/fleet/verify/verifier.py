"""Takes repaired nodes through a probe, their checks and the end of their lasting faults.

`reach` comes first, with each node's best partners, whether they are busy or not. `bandwidth` follows with idle ones.
The operator lifts the marks, as after any check.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from gpurdma.check import origins
from gpurdma.check.automatic import records
from gpurdma.check.automatic.candidates import (
    Candidate,
    LinkCheckSettings,
    Placement,
    Pool,
    candidate_of,
    link_state_of,
    placement_of,
)
from gpurdma.check.automatic.partners import PartnerPool, pools_of
from gpurdma.fleet import exit_codes, probe_requests
from gpurdma.fleet.verify.rules import WRONG_BYTES, Verification, faults_of, needed_checks
from gpurdma.kube.api import NODES, REPORTS, Json, has_code, named
from gpurdma.kube.client import Client
from gpurdma.kube.credentials import ClusterError
from gpurdma.model.check import Check, CheckSpec
from gpurdma.model.task import FailedCheck, Mode
from gpurdma.model.watching import ClearRequest

_AT_ONCE = 8

RunCheck = Callable[[CheckSpec, Json], Check]
"""Makes a check with this metadata, and returns it once it has ended."""


class Verifier:
    """One run of `verify`."""

    def __init__(self, client: Client, nodes: Sequence[str], timeout: int) -> None:
        """`timeout` is for each step."""
        self._client = client
        self._timeout = timeout
        self._results = {node: Verification(node) for node in nodes}
        self._reports: dict[str, Json] = {}
        self._candidates: dict[str, Candidate] = {}

    def force(self) -> list[Verification]:
        """Lift the marks and end the lasting faults, without a test."""
        for node in self._clear(list(self._results), force=True):
            self._results[node].note("Lifted without a test.")
            self._results[node].conclude(self._reports[node], forced=True)
        return list(self._results.values())

    def test(self, run_check: RunCheck, group_by: str | None) -> list[Verification]:
        probed = self._probe()
        self._survey(group_by)
        self._check(run_check, probed, "reach")
        # Wrong bytes fail a pair, and no check would time it.
        corrupted = [
            node for node in self._passing() if WRONG_BYTES in faults_of(self._reports[node]["status"])
        ]
        self._clear(corrupted, force=False)
        self._check(run_check, self._passing(), "bandwidth")
        passing = self._passing()
        concluded = self._clear(passing, force=False) + self._read(
            [node for node in probed if node not in passing]
        )
        for node in concluded:
            self._results[node].conclude(self._reports[node])
        return list(self._results.values())

    def _passing(self) -> list[str]:
        return [node for node, result in self._results.items() if result.links == "passed"]

    def _probe(self) -> list[str]:
        """Have the nodes probed, and list those that answered."""
        answers = probe_requests.ask(self._client, list(self._results), self._timeout)
        asked = [answer.node for answer in answers if answer.result == probe_requests.REQUESTED]
        answers = [answer for answer in answers if answer.result != probe_requests.REQUESTED]
        answers += probe_requests.await_answers(self._client, asked, self._timeout)
        probed = []
        for answer in answers:
            if answer.result in exit_codes.OF_PATH:
                probed.append(answer.node)
            else:
                self._results[answer.node].note(f"It was not probed ({answer.result}): {answer.note}.")
                self._results[answer.node].code = answer.code
        return probed

    def _survey(self, group_by: str | None) -> None:
        """Find the nodes that can take part, as the operator does for its own checks."""
        now = self._client.now()
        heard_since = now - LinkCheckSettings.silent_after

        def place(node: Json) -> tuple[str, Placement]:
            return node["metadata"]["name"], placement_of(node, group_by)

        placements = dict(self._client.collect(NODES, place)[0])

        def consider(report: Json) -> Candidate | None:
            name = report["metadata"]["name"]
            if name in self._results:
                self._reports[name] = report
            if name not in placements:
                return None
            last = records.recall(report, now)
            return candidate_of(name, placements[name], link_state_of(report), last, heard_since)

        found, _ = self._client.collect(REPORTS, consider)
        self._candidates = {candidate.name: candidate for candidate in found if candidate}

    def _check(self, run_check: RunCheck, nodes: Sequence[str], mode: Mode) -> None:
        """Run the checks of one mode. Nodes of one pool that need the same check share it."""
        partners = self._partners(nodes, mode)
        sharing: dict[tuple[Pool, str], list[str]] = defaultdict(list)
        for node in partners:
            self._results[node].links = "passed"
            stored = self._reports[node].get("spec", {}).get("failedCheck")
            for spec in needed_checks(FailedCheck.model_validate(stored) if stored else None, mode):
                sharing[self._candidates[node].pool, spec.model_dump_json()].append(node)
        for (_, settings), subjects in sharing.items():
            names = sorted({*subjects, *(partner for node in subjects for partner in partners[node])})
            spec = CheckSpec.model_validate_json(settings).but(
                node_names=names, timeout_seconds=self._timeout
            )
            check = run_check(spec, origins.verifying(subjects))
            assert check.status
            for node in subjects:
                self._results[node].take_check(check.name, mode, check.status)

    def _partners(self, nodes: Sequence[str], mode: Mode) -> dict[str, list[str]]:
        """Choose each node's partners, or note why it gets no check in this mode."""
        able = [one for one in self._candidates.values() if mode == "reach" or not one.links.is_busy]
        pools = {pool: PartnerPool(members, self._client.now()) for pool, members in pools_of(able).items()}
        chosen = {}
        for name in nodes:
            result = self._results[name]
            node = self._candidates.get(name)
            if node is None:
                result.note(
                    "Its links were not tested: it is not ready, or has no rail that has ever been up."
                )
            elif mode == "bandwidth" and node.links.is_busy:
                result.stays_at_reach("One of its GPUs is in use")
            elif partners := pools[node.pool].choose(node):
                chosen[name] = [partner.name for partner in partners]
            elif mode == "bandwidth":
                result.stays_at_reach("No partner is idle")
            else:
                result.note("It has no partner: no other node of its network and zone can take part.")
        return chosen

    def _clear(self, nodes: list[str], *, force: bool) -> list[str]:
        """Ask the agents to end their lasting faults, and list the nodes whose answers have come."""
        request = ClearRequest(id=secrets.token_hex(6), force=force)
        spec: Json = {"clearRequest": request.to_json()}
        if force:
            spec["failedCheck"] = None
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            were_asked = list(pool.map(lambda node: self._patch(node, spec), nodes))
        pending = {node for node, was_asked in zip(nodes, were_asked, strict=True) if was_asked}
        answered = []
        changes = self._client.follow(REPORTS, pending, seconds=self._timeout) if pending else ()
        for node, report in changes:
            if node in pending and report and _has_served(report):
                self._reports[node] = report
                answered.append(node)
                pending.remove(node)
                if not pending:
                    break
        for node in pending:
            self._results[node].note("Its agent has not answered the request to end its lasting faults.")
        return answered

    def _patch(self, node: str, spec: Json) -> bool:
        """Change a report's spec, and say whether there is one."""
        try:
            self._client.patch(named(REPORTS, node), {"spec": spec})
        except ClusterError as error:
            if not has_code(error, HTTPStatus.NOT_FOUND):
                raise
            self._results[node].note("It has no report. `kubectl gpurdma status` says why.")
            return False
        return True

    def _read(self, nodes: list[str]) -> list[str]:
        """Fetch these reports afresh, and list the nodes that have one."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            reports = list(pool.map(lambda node: self._client.find(named(REPORTS, node)), nodes))
        found = {report["metadata"]["name"]: report for report in reports if report}
        self._reports |= found
        return list(found)


def _has_served(report: Json) -> bool:
    """Say whether the agent has answered the latest request. Whoever has asked since then has asked for us too."""
    request = report.get("spec", {}).get("clearRequest")
    return bool(request) and report.get("status", {}).get("observedClearRequest") == request["id"]
