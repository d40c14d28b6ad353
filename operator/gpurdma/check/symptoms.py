"""Puts what a link's ends saw into words, and finds its cause."""

from gpurdma.check import causes
from gpurdma.check.evidence import LinkEvidence, LinkFailure, RailId
from gpurdma.diagnosis.findings.rule import Rule
from gpurdma.model.check import CheckSpec


def named(evidence: LinkEvidence, rail: RailId) -> str:
    """Name a rail in a sentence."""
    return f"{evidence.rail(rail).nic} of {rail.node}"


def symptom_of(evidence: LinkEvidence, failure: LinkFailure) -> str:
    """Say what the sender saw, as a part of a sentence."""
    reported = failure.reported
    sender = named(evidence, failure.sender)
    way = f"from {sender} to {named(evidence, failure.link.other_end(failure.sender))}"
    if failure.cause is causes.UNREACHABLE:
        address = ", and it has only a link-local address" if reported.link_local else ""
        return f"nothing passes {way} ({reported.error}){address}"
    if failure.cause is causes.MTU:
        return f"small messages pass {way}, and full packets do not ({reported.error})"
    if failure.cause is causes.CORRUPTED:
        return f"the bytes that went {way} and back differ"
    if failure.cause is causes.SLOW:
        return f"{reported.gbps:g} Gb/s pass {way}, where {failure.least_gbps:.3g} is the least that is sound"
    if reported.error:
        return f"a stream {way} broke off ({reported.error})"
    if failure.by_link_errors:
        grown = ", ".join(f"{name} by {count:,}" for name, count in (reported.link_errors or {}).items())
        return f"the error counters of {sender} grew during a stream ({grown})"
    return f"a stream {way} needed {reported.resent_ppm:,} retransmissions in a million packets"


def _class_in_words(spec: CheckSpec) -> str:
    settings = {"traffic class": spec.traffic_class, "service level": spec.service_level}
    return " and ".join(f"{name} {value}" for name, value in settings.items() if value)


def explained(evidence: LinkEvidence, rail: RailId, failure: LinkFailure) -> tuple[Rule, str]:
    """Give a failure's cause and its symptom. Where a rail reaches nobody, its further tries may tell why."""
    passing = [result.link for result in evidence.explanations.get(rail, []) if result.moved_bytes]
    if failure.cause is not causes.UNREACHABLE or not passing:
        return failure.cause, symptom_of(evidence, failure)
    if any(link.purpose == "class 0" for link in passing):
        return causes.CLASS_DROPPED, f"nothing passes in {_class_in_words(evidence.spec)}, and class 0 passes"
    reached = passing[0].far
    symptom = f"{evidence.rail(rail).nic} reaches {named(evidence, reached)}"
    if rightful := evidence.nodes[rail.node].rails.get(reached.place):
        symptom += f", which {rightful.nic} should reach"
    return causes.MISCABLED, symptom
