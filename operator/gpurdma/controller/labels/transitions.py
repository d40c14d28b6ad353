"""Which changes of a node's verdict are news. A first verdict is not, nor is a label that was put right."""

from dataclasses import dataclass
from typing import get_args

from gpurdma.controller.labels.decision import Decision, EffectiveVerdict
from gpurdma.controller.labels.views import UNREADABLE, NodeView
from gpurdma.kube.events import News
from gpurdma.model.labels import HEALTHY_LABEL, PATH_LABEL
from gpurdma.model.validity import NO_REPORT
from gpurdma.model.vocabulary import NodePath

_BEST_FIRST: tuple[str, ...] = get_args(NodePath)


@dataclass(frozen=True, slots=True)
class Announced:
    """What was last said about a node."""

    uid: str
    path: str | None
    """None before the first verdict."""
    healthy: str | None
    """The label under the last verdict. It outlasts a withdrawal, so that a reboot does not hide a change."""
    unreadable: bool = False
    timed_out: bool = False


def news_of(node: NodeView, decision: Decision, last: Announced | None) -> tuple[list[News], Announced]:
    """Gives the news in a decision, and what to remember of it. `node` is as it was before the decision."""
    verdict = decision.verdict
    if last is None or last.uid != node.uid:
        last = _recalled(node, verdict)
    why = f"{verdict.reason}: {verdict.message}" if verdict.message else verdict.reason
    never_judged = last.path is None and verdict.path == "unknown"
    path = None if never_judged else verdict.path
    # Where there was no verdict to withdraw, nothing else would tell that the label has gone.
    withdrawn = not verdict.labels and not _has_fault_alone(node)
    healthy = last.healthy if withdrawn else verdict.labels.get(HEALTHY_LABEL)
    unreadable = verdict.reason == UNREADABLE
    news = []
    if last.path is not None and last.path != verdict.path:
        news.append(_path_news(last.path, verdict.path, why))
    if _is_health_news(last, path, healthy):
        news.append(_health_news(healthy, verdict, why))
    if unreadable and not last.unreadable:
        news.append(News(UNREADABLE, verdict.message))
    if decision.timed_out and not last.timed_out:
        news.append(News("StartupTimedOut", f"The node got no verdict in time, and counts as failed. {why}"))
    return news, Announced(node.uid, path, healthy, unreadable, decision.timed_out)


def _has_fault_alone(node: NodeView) -> bool:
    """Tells by its labels whether a node has a fault and no verdict."""
    return node.labels.get(HEALTHY_LABEL) == "false" and PATH_LABEL not in node.labels


def _is_health_news(last: Announced, path: str | None, healthy: str | None) -> bool:
    """Tells whether the label `healthy` has changed in a way that nothing else implies."""
    if healthy == last.healthy:
        return False
    is_first_verdict = last.path is None and last.healthy is None and path is not None
    is_first_pass = last.healthy is None and healthy == "true"
    went_with_the_path = healthy is None and last.path != path
    return not (is_first_verdict or is_first_pass or went_with_the_path)


def _recalled(node: NodeView, verdict: EffectiveVerdict) -> Announced:
    """Works out what was said before a restart. The labels are our memory, unless a node pool declared them."""
    if _has_fault_alone(node):
        return Announced(node.uid, None, "false")
    path = node.labels.get(PATH_LABEL)
    if path in _BEST_FIRST and node.starting_since is None and verdict.reason != NO_REPORT:
        return Announced(node.uid, path, node.labels.get(HEALTHY_LABEL))
    return Announced(node.uid, None, None)


def _path_news(before: str, after: str, why: str) -> News:
    if before == "unknown":
        return News("VerdictRestored", f"The path is now {after}. {why}", warning=False)
    if after == "unknown":
        return News("VerdictWithdrawn", f"The path {before} no longer holds. {why}")
    worse = _BEST_FIRST.index(after) > _BEST_FIRST.index(before)
    return News("VerdictChanged", f"The path went from {before} to {after}. {why}", warning=worse)


def _health_news(healthy: str | None, verdict: EffectiveVerdict, why: str) -> News:
    if healthy == "false":
        return News("HealthChanged", f"The node is not healthy. {verdict.fault or why}")
    if healthy == "true":
        return News("HealthChanged", "The node is healthy again.", warning=False)
    return News(
        "HealthChanged", f"The report no longer says whether the node is healthy. {why}", warning=False
    )
