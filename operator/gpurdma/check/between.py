"""What a check has to say of the fabric between its nodes. None of it makes a node fail."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from gpurdma.check import causes
from gpurdma.check.crossings import Crossings
from gpurdma.check.evidence import PARTNERS_TO_BLAME, LinkEvidence, RailId
from gpurdma.check.members import Build, RailPosition
from gpurdma.check.mtus import OddMtu
from gpurdma.check.symptoms import explained, named, symptom_of
from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.model.text import counted, joined, listed, natural

_FEWEST_FOR_A_SWITCH = 3
_MOST_GROUPS = 6
_MOST_NAMED_OF_A_GROUP = 3

_Link = tuple[RailId, RailId]


def _shared(
    evidence: LinkEvidence, rule: Rule, message: str, rails: Sequence[RailId], merge_key: Hashable
) -> Notice:
    """Make a notice that concerns rails of several nodes."""
    nodes = [rail.node for rail in rails]
    nics = [evidence.rail(rail).nic for rail in rails]
    return causes.notice(rule, message, nodes, nics, merge_key)


def _is_efa_cut_off(evidence: LinkEvidence, rail: RailId, cause: Rule) -> bool:
    """Say whether a failure is one that a security group makes. EFA has no switch that its user could look at."""
    return cause is causes.UNREACHABLE and evidence.rail(rail).network == "efa"


def shared_switches(evidence: LinkEvidence, blamed: Mapping[RailId, Rule]) -> Iterator[Notice]:
    """Tell of each rail that is at fault in the same way on several nodes, and on half of their group."""
    sizes = Counter((node.build, node.group) for node in evidence.nodes.values())
    alike: dict[tuple[Build, str, RailPosition, str], list[RailId]] = defaultdict(list)
    for rail, cause in blamed.items():
        node = evidence.nodes[rail.node]
        if rail in evidence.at_fault:
            alike[node.build, node.group, rail.place, cause.code].append(rail)
    for (build, group, _, _), rails in alike.items():
        if len(rails) >= max(_FEWEST_FOR_A_SWITCH, sizes[build, group] / 2):
            first = rails[0]
            rule = causes.SECURITY_GROUP if _is_efa_cut_off(evidence, first, blamed[first]) else causes.SWITCH
            message = f"The rail of {named(evidence, first)} fails alike on {len(rails)} nodes."
            yield _shared(evidence, rule, message, rails, "many")


def like_links(evidence: LinkEvidence) -> Iterator[Notice]:
    """Tell of the links between like rails that did not pass, unless a rail that is at fault accounts for them."""
    at_fault = evidence.at_fault
    links = sorted(
        (rail, partner)
        for rail, histories in evidence.histories.items()
        for partner, history in histories.items()
        if not history.passed and rail < partner and rail not in at_fault and partner not in at_fault
    )
    yield from _failed_links(evidence, [link for link in links if link[1] in evidence.failed_with(link[0])])
    yield from _untested_links(evidence, links)


def _failed_links(evidence: LinkEvidence, failed: Sequence[_Link]) -> Iterator[Notice]:
    """Tell of the failures for which neither end can be blamed, and suspect a switch where they point to one."""
    undecided = {rail for link in failed for rail in link if rail not in evidence.good}
    undecided_at = Counter((evidence.nodes[rail.node].build, rail.place) for rail in undecided)
    for link in failed:
        rail, partner = link
        node = evidence.nodes[rail.node]
        partners_group = evidence.nodes[partner.node].group
        cause, symptom = explained(evidence, rail, evidence.failures[rail][partner])
        if _is_efa_cut_off(evidence, rail, cause):
            message = f"EFAs do not reach each other: {symptom}."
            yield _shared(evidence, causes.SECURITY_GROUP, message, link, "links")
        elif undecided.isdisjoint(link):
            across = f" between {node.group} and {partners_group}" if node.group != partners_group else ""
            message = f"Rails that pass with others fail with each other{across}: {symptom}."
            yield _shared(evidence, causes.SWITCH, message, link, ("between", cause.code))
        elif undecided_at[node.build, rail.place] >= _FEWEST_FOR_A_SWITCH:
            message = f"The same rail fails on many nodes ({cause.code}): {symptom}."
            yield _shared(evidence, causes.SWITCH, message, link, ("all", cause.code))
        else:
            message = (
                f"A pair fails: {symptom}. To tell which end is at fault takes {PARTNERS_TO_BLAME} partners "
                "that pass with others."
            )
            yield _shared(evidence, cause, message, link, "pair")


def _untested_links(evidence: LinkEvidence, links: Iterable[_Link]) -> Iterator[Notice]:
    """Tell of the links between two good rails that showed nothing, as a split fabric could hide behind them."""
    for link in links:
        rail, partner = link
        history = evidence.histories[rail][partner]
        both_good = all(end in evidence.good and not evidence.nodes[end.node].absent for end in link)
        if both_good and not history.is_conclusive:
            yield _untested_link(evidence, link, history.barrier)


def _untested_link(evidence: LinkEvidence, link: _Link, why: str | None) -> Notice:
    message = (
        f"The link between {named(evidence, link[0])} and {named(evidence, link[1])} could not be tested"
    )
    message += f": {why}." if why else "."
    return _shared(evidence, causes.NOT_TESTED, message, link, ("link", why))


def unlike_links(evidence: LinkEvidence, crossings: Crossings) -> Iterator[Notice]:
    """Tell of the links between unlike rails that did not pass, and for which no rail is at fault."""
    for failure in crossings.unexplained:
        link = (failure.link.near, failure.link.far)
        symptom = symptom_of(evidence, failure)
        if crossings.is_isolation(failure):
            message = f"Unlike rails do not reach each other, and each passes with its like: {symptom}."
            yield _shared(evidence, causes.ISOLATED, message, link, "across")
        else:
            message = f"Unlike rails fail with each other, and each passes with its like: {symptom}."
            yield _shared(evidence, causes.SWITCH, message, link, ("across", failure.cause.code))
    for untested, why in crossings.untested.items():
        if untested.near in crossings.passed and untested.far in crossings.passed:
            yield _untested_link(evidence, (untested.near, untested.far), why)


def unsure_mtus(evidence: LinkEvidence, odd: Mapping[RailId, OddMtu]) -> Iterator[Notice]:
    """Tell of the unlike MTUs of which too few nodes share one for the other to be blamed."""
    for rail, its in odd.items():
        if not its.is_sure:
            other = its.others[0]
            message = f"{named(evidence, rail)} has the MTU {its.mtu}, and {named(evidence, other)} has {its.usual}."
            yield _shared(evidence, causes.MTU_DIFFERS, message, (rail, other), "pair")


def unjoined_groups(evidence: LinkEvidence) -> Iterator[Notice]:
    """Name the groups of like nodes, where there are several. Each can pass while it has no way to the others."""
    groups: dict[Build, list[str]] = defaultdict(list)
    for name in sorted(evidence.nodes, key=natural):
        node = evidence.nodes[name]
        if node.offered:
            groups[node.build].append(name)
    if len(groups) < 2:
        return
    builds_on = Counter(build.fabric for build in groups)
    titles = []
    for build, names in groups.items():
        size = f" with {counted(build.slots, 'GPU')}" if builds_on[build.fabric] > 1 else ""
        titles.append(f"{build.fabric}{size} ({listed(names, _MOST_NAMED_OF_A_GROUP)})")
    named_groups = joined(titles) if len(titles) <= _MOST_GROUPS else listed(titles, _MOST_GROUPS)
    message = f"No link was tried between these {len(groups)} groups of nodes: {named_groups}."
    yield causes.notice(causes.NOT_JOINED, message, [], merge_key="groups")


def forced_classes(evidence: LinkEvidence) -> Iterator[Notice]:
    """Tell of the rails that were tried in another traffic class than the check's."""
    asked = evidence.spec.traffic_class
    for rail in evidence.histories:
        forced = evidence.rail(rail).forced_traffic_class
        if forced is not None and forced != asked:
            message = (
                f"{named(evidence, rail)} was tried in the forced traffic class {forced}, not in {asked}."
            )
            yield _shared(evidence, causes.CLASS_FORCED, message, [rail], forced)
