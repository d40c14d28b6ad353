"""Which changes of a node's verdict are news. A first verdict is not, nor is a label that was put right."""

from dataclasses import dataclass
from typing import get_args

from gpurdma.controller.labels.decision import Decision
from gpurdma.controller.labels.views import UNREADABLE, NodeView
from gpurdma.model.labels import PATH_LABEL
from gpurdma.model.vocabulary import NodePath

_BEST_FIRST: tuple[str, ...] = get_args(NodePath)


@dataclass(frozen=True, slots=True)
class News:
    reason: str
    message: str
    warning: bool = True


@dataclass(frozen=True, slots=True)
class Told:
    """What was last said about a node."""

    uid: str
    path: str | None
    """None before the first verdict."""
    unreadable: bool = False
    timed_out: bool = False


def news_of(node: NodeView, decision: Decision, told: Told | None) -> tuple[list[News], Told]:
    """`node` is as it was before the decision was carried out."""
    standing = decision.standing
    if told is None or told.uid != node.uid:
        # After a restart the label is our memory, unless a node pool declared it.
        label = node.labels.get(PATH_LABEL)
        ours = label in _BEST_FIRST and node.starting_since is None and standing.reason != "NoReport"
        told = Told(node.uid, label if ours else None)
    why = f"{standing.reason}: {standing.message}" if standing.message else standing.reason
    news = []
    if told.path == "unknown" and standing.path != "unknown":
        news.append(News("VerdictRestored", f"The path is now {standing.path}. {why}", warning=False))
    elif told.path not in (None, "unknown") and standing.path == "unknown":
        news.append(News("VerdictWithdrawn", f"The path {told.path} no longer holds. {why}"))
    elif told.path is not None and told.path != standing.path:
        worse = _BEST_FIRST.index(standing.path) > _BEST_FIRST.index(told.path)
        news.append(
            News("VerdictChanged", f"The path went from {told.path} to {standing.path}. {why}", worse)
        )
    unreadable = standing.reason == UNREADABLE
    if unreadable and not told.unreadable:
        news.append(News(UNREADABLE, standing.message))
    if decision.timed_out and not told.timed_out:
        news.append(News("StartupTimedOut", f"The node got no verdict in time, and counts as failed. {why}"))
    path = None if told.path is None and standing.path == "unknown" else standing.path
    return news, Told(node.uid, path, unreadable, decision.timed_out)
