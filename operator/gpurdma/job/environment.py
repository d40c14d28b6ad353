"""Where a container's variables come from, so that those which a Secret may have set are never read.

Inside a container nothing tells a Secret's variable from any other. So the spec is traced first, in the kubelet's
order: each entry of `envFrom` over the one before, and `env` over all. A Secret in `envFrom` may hold any name that
starts with its prefix. Of such a variable the container is asked only whether it is set.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from gpurdma.job.container import Variable
from gpurdma.job.settings import VARIABLES
from gpurdma.job.spec import command_line, mounts
from gpurdma.kube.api import Json

NCCL_CONF = "/etc/nccl.conf"
_REFERENCE = re.compile(r"\$\(([^)]+)\)")
_PLAIN_VOLUMES = {"configMap", "hostPath"}

ConfigMaps = Mapping[str, Mapping[str, str] | None]
"""The data of each by its name, or None where the caller may not read it."""


@dataclass
class Environment:
    """What the spec tells of the libraries' variables."""

    stated: dict[str, Variable] = field(default_factory=dict)
    private: dict[str, str] = field(default_factory=dict)
    """The names whose values must stay in the container, each with the reason."""
    by_command: list[str] = field(default_factory=list)
    unread_sources: list[str] = field(default_factory=list)
    may_read_conf: bool = True

    def from_outside(self) -> dict[str, Variable]:
        """Give the variables as far as the spec alone tells them."""
        return self.stated | self._overridden()

    def from_inside(self, values: Mapping[str, str | None], conf: Mapping[str, str]) -> dict[str, Variable]:
        """Give the variables that were read in the container. Those win, as a ConfigMap may have changed since."""
        found = {name: Variable(value, NCCL_CONF) for name, value in conf.items()}
        for name, value in values.items():
            if name in self.private:
                # A ConfigMap that follows the Secret tells the value without our reading it.
                found[name] = self.stated.get(name) or Variable(None, self.private[name])
            elif name in self.stated:
                found[name] = Variable(value, self.stated[name].origin)
            else:
                found[name] = Variable(value, "the image or envFrom" if self.unread_sources else "the image")
        return found | self._overridden()

    def _overridden(self) -> dict[str, Variable]:
        """Give the variables that the command sets, whose values are not known."""
        return {name: Variable(None, "the container's command") for name in self.by_command}


def config_map_names(container: Json) -> set[str]:
    """Name the ConfigMaps that may hold a library's variable."""
    whole = [source.get("configMapRef") for source in container.get("envFrom", [])]
    single = [
        entry.get("valueFrom", {}).get("configMapKeyRef")
        for entry in container.get("env", [])
        if entry["name"] in VARIABLES
    ]
    return {reference["name"] for reference in whole + single if reference}


def trace(pod: Json, container: Json, config_maps: ConfigMaps) -> Environment:
    """Work out from the spec where each of the libraries' variables comes from, and which must stay unread."""
    environment = Environment()
    for source in container.get("envFrom", []):
        _add_source(environment, source, config_maps)
    # The kubelet replaces $(NAME) in a value by an earlier variable, which may be a Secret's or quote one.
    any_may_be_secret = any("secretRef" in source for source in container.get("envFrom", []))
    tainted: set[str] = set()
    for entry in container.get("env", []):
        quoted = set(_REFERENCE.findall(entry.get("value", "")))
        # A file may be a Secret's, too.
        own = {"secretKeyRef", "fileKeyRef"} & entry.get("valueFrom", {}).keys()
        private = bool(own or quoted & tainted or (quoted and any_may_be_secret))
        if private:
            tainted.add(entry["name"])
        if entry["name"] in VARIABLES:
            _add_entry(environment, entry, config_maps, private=private)
    command = command_line(container)
    environment.by_command = [name for name in VARIABLES if re.search(rf"\b{name}=", command)]
    environment.may_read_conf = all(
        _PLAIN_VOLUMES & volume.keys()
        for place, volume in mounts(pod, container)
        if PurePosixPath(NCCL_CONF).is_relative_to(place)
    )
    return environment


def _add_source(environment: Environment, source: Json, config_maps: ConfigMaps) -> None:
    """Apply one entry of `envFrom`."""
    prefix = source.get("prefix", "")
    names = [name for name in VARIABLES if name.startswith(prefix)]
    secret = source.get("secretRef")
    origin = f"Secret {secret['name']}" if secret else f"ConfigMap {source['configMapRef']['name']}"
    data = None if secret else config_maps[source["configMapRef"]["name"]]
    if data is None and names:
        environment.unread_sources.append(origin)
    for name in names:
        if data is None:
            if secret:
                environment.private[name] = origin
            if name in environment.stated:
                environment.stated[name] = Variable(None, origin)
        elif (key := name.removeprefix(prefix)) in data:
            # This does not lift an earlier Secret's hold: the key may be newer than the container.
            environment.stated[name] = Variable(data[key], origin)


def _add_entry(environment: Environment, entry: Json, config_maps: ConfigMaps, *, private: bool) -> None:
    """Apply one entry of `env`. A private one may hold a Secret's value."""
    name = entry["name"]
    source = entry.get("valueFrom", {})
    value = entry.get("value", "")
    if private:
        secret = source.get("secretKeyRef")
        environment.private[name] = f"Secret {secret['name']}" if secret else "a Secret"
        environment.stated[name] = Variable(None, environment.private[name])
    elif reference := source.get("configMapKeyRef"):
        data = config_maps[reference["name"]]
        if data is None or reference["key"] in data:
            value = None if data is None else data[reference["key"]]
            environment.stated[name] = Variable(value, f"ConfigMap {reference['name']}")
        if not reference.get("optional"):
            environment.private.pop(name, None)
    else:
        is_literal = not source and not _REFERENCE.search(value)
        environment.stated[name] = Variable(value if is_literal else None, "the pod's env")
        environment.private.pop(name, None)
