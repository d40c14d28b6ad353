"""Judges a stored report again, without bringing back a verdict that was withdrawn."""

from gpurdma.diagnosis.judge import judge
from gpurdma.model.conclusions import Verdict
from gpurdma.model.resource import Status
from gpurdma.model.validity import WITHDRAWALS, ReportGrounds, why_withdrawn


def judge_again(stored: Status) -> Status:
    """Judge a stored report's observations, and give no verdict where its reason says that they are out of date.

    The findings stay, as they are the last that is known of the node.
    """
    if stored.refusal:
        # The API server took only its conclusions, so there is nothing to judge.
        return stored
    judged = judge(stored)
    reason = why_withdrawn(ReportGrounds(reason=stored.reason or ""), node=None)
    if reason is None:
        return judged
    message = f"{WITHDRAWALS[reason]}. This is what was last seen."
    no_verdict = Verdict(reason=reason, message=message)
    ready, *other_conditions = judged.conditions
    not_ready = ready.but(status="False", reason=reason, message=message)
    return judged.but(
        **no_verdict.model_dump(),
        gpus=judged.gpus and [gpu.but(path="unknown") for gpu in judged.gpus],
        advice=[],
        conditions=[not_ready, *other_conditions],
    )
