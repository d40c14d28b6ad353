"""Makes the agents' DaemonSet from the chart's template, and keeps it that way."""

import asyncio
import contextlib
import copy
import functools
import logging
from pathlib import Path
from typing import Any, NoReturn

import yaml

from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.client import Json, named
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.kube.informer import Informer

log = logging.getLogger(__name__)

_REREAD = 2
"""Seconds between looks at the file, which the kubelet replaces when its ConfigMap changes."""


class TemplateError(Exception):
    pass


@functools.lru_cache(maxsize=1)
def _parsed(text: bytes) -> Any:
    """The file seldom changes, and parsing it at each look would be most of an idle operator's work."""
    return yaml.safe_load(text)


def read_template(file: Path) -> Json:
    try:
        template = copy.deepcopy(_parsed(file.read_bytes()))
    except OSError as error:
        raise TemplateError(f"cannot read the agent template {file}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise TemplateError(f"the agent template {file} is not one YAML document: {cause}") from error
    match template:
        case {
            "kind": "DaemonSet",
            "metadata": {"name": str()},
            "spec": {"selector": {"matchLabels": dict()}, "template": {"spec": dict()}},
        }:
            return dict(template)
    raise TemplateError(
        f"the agent template {file} must be a DaemonSet with a name, selector.matchLabels and a pod template"
    )


class DaemonSetKeeper:
    def __init__(self, client: AsyncClient, file: Path, template: Json, namespace: str, seconds: int) -> None:
        self._client, self._file = client, file
        self._daemonsets = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
        self._due = asyncio.Event()
        self._reading = Health("reading the agent template")
        self.template, self.namespace = template, namespace
        self.live: Json | None = None
        self.health = Health("keeping the agent DaemonSet")
        only_ours = {"fieldSelector": f"metadata.name={template['metadata']['name']}"}
        self.informer = Informer(
            client, self._daemonsets, self._put, self._drop, seconds=seconds, query=only_ours
        )

    async def run(self) -> NoReturn:
        self._due.set()
        while True:
            self._reread()
            if self._due.is_set():
                self._due.clear()
                try:
                    await self._apply()
                except ClusterError as error:
                    self._due.set()
                    await self.health.back_off(error)
                    continue
                # Whoever else insists on a field gets a slow fight, not a storm.
                await asyncio.sleep(0.5)
            self.health.succeed()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REREAD):
                    await self._due.wait()

    def _reread(self) -> None:
        """A template that has gone bad leaves the last good one in force."""
        try:
            template = read_template(self._file)
            if template["metadata"]["name"] != self.template["metadata"]["name"]:
                raise TemplateError("the DaemonSet's name has changed, which takes a restart")
        except TemplateError as error:
            self._reading.fail(error)
            return
        self._reading.succeed()
        if template != self.template:
            log.info("the agent template has changed")
            self.template = template
            self._due.set()

    async def _apply(self) -> None:
        """Server-side apply drops what a newer template lacks, and leaves a `kubectl rollout restart` be."""
        metadata = {**self.template["metadata"], "namespace": self.namespace}
        before = self.live
        after = await self._client.request(
            "PATCH",
            named(self._daemonsets, metadata["name"]),
            {**self.template, "metadata": metadata},
            query={"force": "true"},
            content_type="application/apply-patch+yaml",
        )
        if before is None or _shape(before) != _shape(after):
            log.info("applied the DaemonSet %s/%s", self.namespace, metadata["name"])

    def _put(self, daemonset: Json) -> None:
        if self.live is None or _shape(self.live) != _shape(daemonset):
            self._due.set()
        self.live = daemonset

    def _drop(self, _: str) -> None:
        self.live = None
        self._due.set()


def _shape(daemonset: Json) -> list[object]:
    """All but its status, which changes with every pod."""
    return [daemonset["metadata"].get(key) for key in ("uid", "generation", "labels", "annotations")]
