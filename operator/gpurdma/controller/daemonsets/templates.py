"""The agents' DaemonSets as the chart wrote them, and what only the running operator can add to them."""

import copy
import functools
from collections.abc import Iterable, Mapping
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


@functools.lru_cache(maxsize=1)
def _parsed(text: bytes) -> list[Any]:
    """The file seldom changes, and parsing it at each look would be most of an idle operator's work."""
    return [document for document in yaml.safe_load_all(text) if document is not None]


def read_templates(file: Path) -> dict[str, Json]:
    """By name. The first is for the nodes of no pool, and its selector matches every agent's pod."""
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
    """What Kustomize or a webhook has made of the chart's image. None while a rollout leaves that open.

    Such a tool rewrites the operator's image, and cannot see the agents' inside their ConfigMap.
    """
    pairs = {
        (pod["metadata"]["annotations"][_CHART_IMAGE], container["image"])
        for pod in operator_pods
        if _CHART_IMAGE in pod["metadata"].get("annotations", {})
        and ("deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] not in ("Failed", "Succeeded"))
        for container in pod["spec"]["containers"]
        if container["name"] == "operator"
    }
    rewritten = {written: running for written, running in pairs if written != running}
    return None if rewritten and len({running for _, running in pairs}) > 1 else rewritten


def completed(template: Json, namespace: str, account: Json | None, images: Mapping[str, str]) -> Json:
    """The DaemonSet to apply.

    The agents' service account owns it, so it goes however the release is removed. A pod's token dies with
    the account that it was made for, so an account that was made anew replaces the pods.
    """
    daemonset = copy.deepcopy(template)
    metadata, pod = daemonset["metadata"], daemonset["spec"]["template"]
    metadata["namespace"] = namespace
    if account:
        name, uid = account["metadata"]["name"], account["metadata"]["uid"]
        metadata["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "ServiceAccount", "name": name, "uid": uid}
        ]
        pod.setdefault("metadata", {}).setdefault("annotations", {})[_ACCOUNT_UID] = uid
    for container in pod["spec"].get("containers", []):
        if image := images.get(container.get("image")):
            container["image"] = image
            metadata["labels"] = metadata.get("labels", {}) | _OPERATOR_IMAGE
    return daemonset
