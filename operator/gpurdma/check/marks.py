"""The marks that a check leaves on nodes, and those that it lifts.

Only what links show marks a node. Its own faults are its agent's to raise and to end, and what most nodes have alike
is likelier to be the fabric's fault, or that of the check's settings.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurdma.check import causes
from gpurdma.check.blame import OWN_FAULT, Conclusion
from gpurdma.check.origins import is_automatic, verified_nodes
from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.model.check import PASSED, Check, CheckSpec, NodeResult
from gpurdma.model.expectations import Expect
from gpurdma.model.task import MOST_BLAMED_DEVICES, MOST_BLAMES, Blame, FailedCheck
from gpurdma.model.text import clipped, listed
from gpurdma.model.vocabulary import DISTANCES

_LINK_CODES = {rule.code for rule in causes.RULES}
_MOST_LISTED = 3
_LONGEST_NAME = 96
_LONGEST_MESSAGE = 600


class Marking(NamedTuple):
    """What a check does to the nodes' marks."""

    changes: dict[str, FailedCheck | None]
    """The new mark of each node whose mark changes. None lifts it."""
    sentences: list[str]
    """What the check's message says of the marks."""


def mark_nodes(
    check: Check,
    conclusion: Conclusion,
    earlier: Mapping[str, FailedCheck],
    down: Mapping[str, Collection[str]],
    sure: Mapping[str, Collection[str]] | None = None,
) -> Marking:
    """Decide each node's mark.

    `down` has the NICs whose ports a node itself has reported down during the check. Where `sure` is given, no NIC
    but those is marked.
    """
    changes: dict[str, FailedCheck | None] = {}
    marked = []
    kept = []
    verified = verified_nodes(check.metadata)
    for result in conclusion.status.results:
        before = earlier.get(result.name)
        notices = conclusion.blamed.get(result.name, [])
        if verified is not None and result.name not in verified:
            notices = []
        if sure is not None:
            notices = _confined_to(sure.get(result.name, ()), notices)
        new = _blame(check, notices, conclusion.widespread, down.get(result.name, set()))
        standing = _standing(check.spec, result, before.blames if before else [], new)
        if new:
            marked.append(result.name)
        elif standing and result.result == PASSED:
            kept.append(result.name)
        after = FailedCheck.of(standing[:MOST_BLAMES])
        if after != before:
            changes[result.name] = after
    return Marking(changes, list(_sentences(check.spec, conclusion, marked, kept)))


def is_as_strict(spec: CheckSpec, blame: Blame) -> bool:
    """Say whether this check would show the blamed fault again. A switch may treat each traffic class differently."""
    if blame.code not in _LINK_CODES and blame.traffic_class is None:
        # Such a mark is for a fault of the node's own, which its agent watches whatever a check does.
        return True
    expected = spec.expect.to_json() if spec.expect else {}
    recorded = blame.expect.to_json() if blame.expect else {}
    return (
        blame.mode in (spec.mode, "reach")
        and blame.traffic_class in (spec.traffic_class, None)
        and (blame.service_level or 0) == spec.service_level
        and (spec.cross_rails or not blame.cross_rails)
        and all(key in expected and _demands(key, expected[key], value) for key, value in recorded.items())
    )


def has_passed_its_links(result: NodeResult) -> bool:
    """Say whether every rail of a node has passed, whatever faults of its own the node has."""
    rails = result.known_rails
    return result.result == PASSED or (bool(rails) and all(rail.result == PASSED for rail in rails))


def recorded_expectations(spec: CheckSpec, *, missed_one: bool) -> Expect | None:
    """Give the expectations that a later check must have too, in order to clear this one's blame.

    Where a node has missed one, that may be mistyped, and nobody should have to type it again.
    Only the rate bears on links.
    """
    if spec.expect is None or not missed_one:
        return spec.expect
    return Expect(bandwidth_gbps=spec.expect.bandwidth_gbps) if spec.expect.bandwidth_gbps else None


def _demands(key: str, expected: str | float, recorded: str | float) -> bool:
    """Say whether a node that meets the expectation `expected` meets `recorded` too."""
    if key == "distance":
        return DISTANCES.index(expected) <= DISTANCES.index(recorded)
    if isinstance(expected, str) or isinstance(recorded, str):
        return expected == recorded
    return expected >= recorded


def _confined_to(nics: Collection[str], notices: Sequence[Notice]) -> list[Notice]:
    """Keep what these notices say of these NICs."""
    confined = [replace(notice, devices=[nic for nic in notice.devices if nic in nics]) for notice in notices]
    return [notice for notice in confined if notice.devices]


def _blame(
    check: Check, notices: Sequence[Notice], widespread: Collection[str], down: Collection[str]
) -> Blame | None:
    """Make the blame that this check lays on a node's links, if it is to mark the node."""
    marking = [
        notice
        for notice in notices
        if notice.merge_key != OWN_FAULT
        and notice.code not in widespread
        and not set(notice.devices).issubset(down)
    ]
    if not marking or not check.spec.mark_nodes:
        return None
    missed_one = any(notice.code == "NotAsExpected" for notice in notices)
    return Blame(
        check=check.name,
        mode=check.spec.mode,
        traffic_class=check.spec.traffic_class,
        service_level=check.spec.service_level or None,
        cross_rails=check.spec.cross_rails or None,
        automatic=is_automatic(check.metadata) or None,
        expect=recorded_expectations(check.spec, missed_one=missed_one),
        code=marking[0].code,
        message=clipped(marking[0].message, _LONGEST_MESSAGE),
        devices=[nic for notice in marking for nic in notice.devices][:MOST_BLAMED_DEVICES],
    )


def _standing(
    spec: CheckSpec, result: NodeResult, earlier: Sequence[Blame], new: Blame | None
) -> list[Blame]:
    """List the blames that are on a node after the check, oldest first."""
    passed = {rail.nic for rail in result.known_rails if rail.result == PASSED}
    standing = []
    for blame in earlier:
        unproven = [device for device in blame.devices if device not in passed]
        mended = has_passed_its_links(result) or (blame.devices and not unproven)
        if not is_as_strict(spec, blame) or not (mended or new):
            standing.append(blame)
        elif new:
            devices = list(dict.fromkeys(new.devices + unproven))
            new = new.but(devices=devices[:MOST_BLAMED_DEVICES])
    return [*standing, new] if new else standing


def _sentences(spec: CheckSpec, conclusion: Conclusion, marked: list[str], kept: list[str]) -> Iterator[str]:
    """Tell which nodes were marked or stay marked, or else why none is."""
    if marked:
        yield f"Marked as not healthy: {_listed(marked)}."
    if spec.mark_nodes and conclusion.widespread:
        yield "Over half of the nodes fail alike, so none is marked for that."
    elif spec.mark_nodes and not marked and conclusion.status.phase == "Failed":
        yield "No node is marked, as the links single out none."
    if kept:
        yield f"Still marked by a stricter check, whose options `explain` gives: {_listed(kept)}."


def _listed(nodes: Sequence[str]) -> str:
    """Name the first nodes, in so little room that the check's message keeps within its bound."""
    return listed((clipped(node, _LONGEST_NAME) for node in nodes), _MOST_LISTED)
