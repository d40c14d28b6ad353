"""The agents' DaemonSets as the chart wrote them, and what only the running operator can add to them."""

import copy
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gpurdma.kube.api import Json
from gpurdma.model.labels import PREFIX

_CHART_IMAGE = f"{PREFIX}chart-image"
"""An annotation of the operator's pods: their image as the chart wrote it."""
_OPERATOR_IMAGE = {f"{PREFIX}image": "operator"}
"""Labels a DaemonSet for the admission policy that then compares its image with the operator's."""
_ACCOUNT_UID = f"{PREFIX}account-uid"


class TemplateError(Exception):
    """The file of templates cannot be used."""


@dataclass(frozen=True)
class AgentTemplates:
    """The file of templates, and those that it had when the process started."""

    file: Path
    by_name: dict[str, Json]

    @property
    def first(self) -> Json:
        return next(iter(self.by_name.values()))

    @property
    def namespace(self) -> str | None:
        namespace: str | None = self.first["metadata"].get("namespace")
        return namespace


@functools.lru_cache(maxsize=1)
def _parsed(text: bytes) -> list[Any]:
    """Parses the file once for each content. To do so at each look would be most of an idle operator's work."""
    return [document for document in yaml.safe_load_all(text) if document is not None]


def read_templates(file: Path) -> dict[str, Json]:
    """Reads the templates, by name. The first is for the nodes of no pool, and its selector takes every agent."""
    try:
        documents = _parsed(file.read_bytes())
    except OSError as error:
        raise TemplateError(f"cannot read the agent template {file}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise TemplateError(f"the agent template {file} is not YAML: {cause}") from error
    templates: dict[str, Json] = {}
    for document in documents or [None]:
        match document:
            case {
                "kind": "DaemonSet",
                "metadata": {"name": str(name)},
                "spec": {"selector": {"matchLabels": dict()}, "template": {"spec": dict()}},
            }:
                if name in templates:
                    raise TemplateError(f"the agent template {file} has two DaemonSets named {name}")
                templates[name] = document
            case _:
                raise TemplateError(
                    f"each document of the agent template {file} must be a DaemonSet "
                    "with a name, selector.matchLabels and a pod template"
                )
    return templates


def rewritten_images(operator_pods: Iterable[Json]) -> dict[str, str] | None:
    """Finds what Kustomize or a webhook has made of the chart's image, or None while a rollout leaves that open.

    Such a tool rewrites the operator's image, and cannot see the agents' inside their ConfigMap.
    """
    images = set()
    for pod in operator_pods:
        written = pod["metadata"].get("annotations", {}).get(_CHART_IMAGE)
        if written is None:
            continue
        if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] in ("Failed", "Succeeded"):
            continue
        for container in pod["spec"]["containers"]:
            if container["name"] == "operator":
                images.add((written, container["image"]))
    rewritten = {written: running for written, running in images if written != running}
    running_images = {running for _, running in images}
    if rewritten and len(running_images) > 1:
        return None
    return rewritten


def completed(template: Json, namespace: str, account: Json | None, images: Mapping[str, str]) -> Json:
    """Makes the DaemonSet to apply.

    The agents' service account owns it, so it goes however the release is removed. A pod's token dies with
    the account that it was made for, so an account that was made anew replaces the pods.
    """
    daemonset = copy.deepcopy(template)
    metadata = daemonset["metadata"]
    pod = daemonset["spec"]["template"]
    metadata["namespace"] = namespace
    if account:
        name = account["metadata"]["name"]
        uid = account["metadata"]["uid"]
        metadata["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "ServiceAccount", "name": name, "uid": uid}
        ]
        pod.setdefault("metadata", {}).setdefault("annotations", {})[_ACCOUNT_UID] = uid
    for container in pod["spec"].get("containers", []):
        if image := images.get(container.get("image")):
            container["image"] = image
            metadata["labels"] = metadata.get("labels", {}) | _OPERATOR_IMAGE
    return daemonset
