"""Reads a stored check and finds its nodes, or says why it cannot be run."""

from collections.abc import Mapping

from pydantic import ValidationError

from gpurdma.kube.api import METADATA_LIST, NODES, Json
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.placement import has_labels
from gpurdma.model.check import MOST_NAMED, MOST_NODES, Check, CheckSpec
from gpurdma.model.expectations import KEYS


class Invalid(Exception):
    """The check cannot be run, for the reason given."""


def validated(metadata: Json, spec: Json) -> Check:
    """Reads a check, and raises Invalid for what its schema lets through."""
    try:
        check = Check.model_validate({"metadata": metadata, "spec": spec})
    except ValidationError as error:
        first = error.errors()[0]
        raise Invalid(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    expected = spec.get("expect") or {}
    if unknown := sorted(expected.keys() - set(KEYS)):
        raise Invalid(f"{unknown[0]!r} is no expectation. Those are {', '.join(KEYS)}.")
    if check.spec.mode == "reach" and check.spec.expect and check.spec.expect.bandwidth_gbps:
        raise Invalid("The mode reach times nothing, so it cannot hold a node to bandwidthGbps.")
    return check


async def select(client: AsyncClient, spec: CheckSpec) -> dict[str, str]:
    """Lists the Nodes that a check asks for, each with its value of the label `groupBy`."""
    names = set(spec.node_names or [])
    selector = spec.node_selector.to_json() if spec.node_selector else None
    groups = {}
    async for page in client.pages(NODES, accept=METADATA_LIST):
        for node in page.get("items") or []:
            name = node["metadata"]["name"]
            labels = node["metadata"].get("labels") or {}
            if name in names or (selector and has_labels(selector, labels)):
                groups[name] = labels.get(spec.group_by, "")
    if len(groups) > MOST_NODES:
        raise Invalid(f"The selector matches over {MOST_NODES} nodes.")
    return groups


def require_nodes(spec: CheckSpec, groups: Mapping[str, str]) -> None:
    """Raises Invalid where the nodes that a new check has found point to a slip in its spec."""
    if unknown := sorted(set(spec.node_names or []) - groups.keys()):
        raise Invalid(f"There is no node named {', '.join(unknown[:MOST_NAMED])}.")
    if not groups:
        raise Invalid("The selector matches no node.")
    if spec.group_by and not any(groups.values()):
        raise Invalid(f"None of the nodes has the label {spec.group_by}, which groupBy names.")
