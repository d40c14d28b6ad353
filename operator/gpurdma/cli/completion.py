"""Gives a shell its candidates for a word that is not finished. Each function imports what it needs."""

from functools import partial

import typer


def complete_nodes(ctx: typer.Context, incomplete: str) -> list[str]:
    from pathlib import Path

    from gpurdma.kube.api import METADATA_LIST, REPORTS
    from gpurdma.kube.client import Client
    from gpurdma.kube.credentials import ClusterError, find_credentials

    kubeconfig = ctx.params.get("kubeconfig")
    file = Path(kubeconfig) if kubeconfig else None
    find = partial(find_credentials, file, ctx.params.get("context"))
    try:
        client = Client(find, timeout=3, attempts=1)
        names, _ = client.collect(REPORTS, lambda report: str(report["metadata"]["name"]), {}, METADATA_LIST)
    except ClusterError:
        return []  # The shell then offers files, and the command itself will name the trouble.
    return names


def complete_codes(incomplete: str) -> list[str]:
    from gpurdma.diagnosis.findings.catalog import RULES

    return _after_last_comma(incomplete, sorted({rule.code for rule in RULES}))


def complete_expectations(incomplete: str) -> list[str]:
    from gpurdma.model.expectations import KEYS

    return _after_last_comma(incomplete, [f"{key}=" for key in KEYS])


def _after_last_comma(incomplete: str, words: list[str]) -> list[str]:
    """Offer each word as the next item of a list whose items are parted by commas."""
    finished = incomplete[: incomplete.rfind(",") + 1]
    return [finished + word for word in words]
