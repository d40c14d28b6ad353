"""The kinds of object that a cluster serves, and the names by which kubectl knows them."""

from dataclasses import dataclass

from gpurdma.kube.api import Json, named
from gpurdma.kube.client import Client

_ALL_AT_ONCE = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@dataclass(frozen=True)
class Kind:
    """One kind, in one version of its group."""

    name: str
    group: str
    version: str
    plural: str
    singular: str
    short_names: tuple[str, ...]
    is_namespaced: bool

    def path(self, namespace: str, name: str) -> str:
        """Gives the API path of one of its objects."""
        api = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        if self.is_namespaced:
            api = named(f"{api}/namespaces", namespace)
        return named(f"{api}/{self.plural}", name)


def served_kinds(client: Client) -> list[Kind]:
    """Lists every kind in the server's order of preference: the core group first, and each group's best version."""
    return [
        _kind(group["metadata"].get("name", ""), version["version"], resource)
        for root in ("/api", "/apis")
        for group in client.get(root, accept=_ALL_AT_ONCE).get("items") or []
        for version in group.get("versions") or []
        for resource in version.get("resources") or []
    ]


def _kind(group: str, version: str, resource: Json) -> Kind:
    return Kind(
        name=(resource.get("responseKind") or {}).get("kind", ""),
        group=group,
        version=version,
        plural=resource["resource"],
        singular=resource.get("singularResource", ""),
        short_names=tuple(resource.get("shortNames") or ()),
        is_namespaced=resource.get("scope") == "Namespaced",
    )


def kind_called(word: str, kinds: list[Kind]) -> Kind | None:
    """Finds the kind that kubectl takes a word for, such as deploy, Job, jobs.batch or jobs.v1.batch."""
    name, _, group = word.lower().partition(".")
    candidates = [kind for kind in kinds if group in ("", kind.group, f"{kind.version}.{kind.group}")]
    by_name = (kind for kind in candidates if name in (kind.plural, kind.singular, kind.name.lower()))
    by_short_name = (kind for kind in candidates if name in kind.short_names)
    return next(by_name, None) or next(by_short_name, None)
