"""Makes the agents' DaemonSets from the chart's templates, one for each pool, and keeps them that way."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import NoReturn

from gpurdma.controller.daemonsets.templates import (
    AgentTemplates,
    TemplateError,
    completed,
    read_templates,
    rewritten_images,
)
from gpurdma.kube.api import OPERATORS, ApiError, Json, named
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError
from gpurdma.kube.health import Health
from gpurdma.kube.informer import Informer
from gpurdma.model.labels import POOL_LABEL

log = logging.getLogger(__name__)

_REREAD = 2
"""Seconds between looks at the file, which the kubelet replaces when its ConfigMap changes."""


class DaemonSetKeeper:
    """Applies every template whenever the file or a DaemonSet changes, and deletes a removed pool's."""

    def __init__(self, client: AsyncClient, templates: AgentTemplates, namespace: str, seconds: int) -> None:
        self._client = client
        self._file = templates.file
        self._templates = templates.by_name
        self._core = f"/api/v1/namespaces/{namespace}"
        self._daemonsets = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
        self._seen: dict[str, Json] = {}
        self._due = asyncio.Event()
        self._reading = Health("reading the agent template")
        self._choosing = Health("choosing the agents' image")
        self.namespace = namespace
        self.selector: Mapping[str, str] = templates.first["spec"]["selector"]["matchLabels"]
        self.health = Health("keeping the agent DaemonSets")
        # All of the namespace's, so that one whose labels were edited stays in sight.
        self.informer = Informer(client, self._daemonsets, self._put, self._drop, seconds=seconds)

    @property
    def live(self) -> list[Json]:
        return [self._seen[name] for name in self._templates if name in self._seen]

    @property
    def has_all(self) -> bool:
        return self._templates.keys() <= self._seen.keys()

    async def run(self) -> NoReturn:
        self._due.set()
        while True:
            self._reread()
            if self._due.is_set():
                self._due.clear()
                try:
                    await self._reconcile()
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
        """Reads the file again. One that has gone bad leaves the last good one in force."""
        try:
            templates = read_templates(self._file)
            if next(iter(templates)) != next(iter(self._templates)):
                raise TemplateError("the first DaemonSet's name has changed, which takes a restart")
        except TemplateError as error:
            self._reading.fail(error)
            return
        self._reading.succeed()
        if templates != self._templates:
            log.info("the agent template has changed")
            self._templates = templates
            self._due.set()

    async def _reconcile(self) -> None:
        operator_pods = await self._client.get(f"{self._core}/pods", OPERATORS)
        images = rewritten_images(operator_pods["items"])
        if images is None:
            # This must not fail readiness, for which the rollout is waiting.
            self._due.set()
            await self._choosing.back_off("the operator's pods run different images until its rollout ends")
            return
        self._choosing.succeed()
        removed = [name for name, seen in self._seen.items() if self._is_removed_pool(seen)]
        # One that is refused must not hold up the others.
        outcomes = await asyncio.gather(
            *(self._apply(name, images) for name in self._templates),
            *(self._delete(name) for name in removed),
            return_exceptions=True,
        )
        for outcome in outcomes:
            if outcome is not None:
                raise outcome

    async def _apply(self, name: str, images: Mapping[str, str]) -> None:
        """Applies a template on the server, which drops what it lacks and leaves a `kubectl rollout restart` be."""
        template = self._templates[name]
        before = self._seen.get(name)
        account = await self._account(template)
        after = await self._client.request(
            "PATCH",
            named(self._daemonsets, name),
            completed(template, self.namespace, account, images),
            query={"force": "true"},
            content_type="application/apply-patch+yaml",
        )
        if before is None or _shape(before) != _shape(after):
            log.info("applied the DaemonSet %s/%s", self.namespace, name)

    async def _account(self, template: Json) -> Json | None:
        """Gets the agents' service account.

        A missing one is an error, so that in an uninstall a collected DaemonSet does not come back.
        """
        name = template["spec"]["template"]["spec"].get("serviceAccountName")
        if not name:
            return None
        return await self._client.get(named(f"{self._core}/serviceaccounts", name))

    async def _delete(self, name: str) -> None:
        try:
            await self._client.request("DELETE", named(self._daemonsets, name))
            log.info("deleted the DaemonSet %s/%s, whose pool is gone", self.namespace, name)
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise

    def _is_removed_pool(self, daemonset: Json) -> bool:
        labels = daemonset["spec"]["selector"].get("matchLabels", {})
        is_pool = POOL_LABEL in labels and self.selector.items() <= labels.items()
        return is_pool and daemonset["metadata"]["name"] not in self._templates

    def _put(self, daemonset: Json) -> None:
        name = daemonset["metadata"]["name"]
        before = self._seen.get(name)
        self._seen[name] = daemonset
        changed = before is None or _shape(before) != _shape(daemonset)
        if changed and (name in self._templates or self._is_removed_pool(daemonset)):
            self._due.set()

    def _drop(self, name: str) -> None:
        self._seen.pop(name, None)
        if name in self._templates:
            self._due.set()


def _shape(daemonset: Json) -> list[object]:
    """Gives what shows a change to a DaemonSet other than to its status, which changes with every pod."""
    keys = ("uid", "generation", "labels", "annotations", "ownerReferences")
    return [daemonset["metadata"].get(key) for key in keys]
