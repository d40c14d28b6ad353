"""`explain -o claim`: prints the ResourceClaimTemplates that give a GPU together with its tested NIC."""

from collections import defaultdict
from collections.abc import Sequence

from gpurdma.claims.nodes import Node, contradictions
from gpurdma.claims.pairing import NoClaimError, Pairing, pair_up
from gpurdma.claims.templates import Manifest, class_for, new_class, templates
from gpurdma.cli.output import Format, fail, print_data, warn
from gpurdma.kube.api import Json
from gpurdma.kube.client import Client
from gpurdma.model.resource import Capability, Status
from gpurdma.model.slices import GROUP, SLICES, VERSIONS, present_devices, version_serving
from gpurdma.model.text import listed
from gpurdma.model.vocabulary import CAPABLE_PATHS

_DEFAULT_NAME = "gpurdma-pair"


def print_claims(client: Client, reports: Sequence[Capability], name: str | None) -> None:
    """Print the templates for these judged reports, or nothing if no node is capable."""
    api_version = _api_version(client)
    statuses = _with_a_say(reports)
    if not statuses:
        return
    nodes = _fetch_nodes(client, api_version, statuses)
    _warn_of_contradictions(nodes)
    try:
        pairing = pair_up(nodes)
        manifests = _manifests(client, api_version, pairing, name or _DEFAULT_NAME)
    except NoClaimError as error:
        fail(str(error))
    if pairing.attribute is None:
        warn(
            f"no attribute pairs the devices as the probe did, so there is a template for each GPU: {pairing.misfit}"
        )
    whole = {"apiVersion": "v1", "kind": "List", "items": manifests}
    print_data(manifests[0] if len(manifests) == 1 else whole, Format.YAML)


def _api_version(client: Client) -> str:
    discovery = {version: client.find(f"/apis/{GROUP}/{version}") for version in VERSIONS}
    return version_serving(SLICES, discovery) or fail(
        f"this cluster has no Dynamic Resource Allocation, which claims need: it does not serve {SLICES}.{GROUP}"
    )


def _with_a_say(reports: Sequence[Capability]) -> dict[str, Status]:
    """Pick the healthy nodes, or without any the capable ones. One broken rail must not make a pool differ."""
    statuses = {report.name: report.status or Status() for report in reports}
    capable = {name: status for name, status in statuses.items() if status.path in CAPABLE_PATHS}
    chosen = {name: status for name, status in capable.items() if status.healthy} or capable
    others = [name for name in statuses if name not in chosen]
    if not chosen:
        warn(f"GPUDirect RDMA is not shown to work on {listed(others)}, so there is no template")
    elif others:
        warn(f"left out {listed(others)}, as only healthy nodes have a say")
    return chosen


def _fetch_nodes(client: Client, api_version: str, statuses: dict[str, Status]) -> list[Node]:
    """Join each node's report with the devices in its slices."""

    def if_selected(resource_slice: Json) -> Json | None:
        return resource_slice if resource_slice["spec"].get("nodeName") in statuses else None

    first, *others = statuses
    query = {} if others else {"fieldSelector": f"spec.nodeName={first}"}
    kept, _ = client.collect(f"/apis/{api_version}/{SLICES}", if_selected, query)
    slices = defaultdict(list)
    for one in filter(None, kept):
        slices[one["spec"]["nodeName"]].append(one)
    return [Node(name, status, present_devices(slices[name])) for name, status in statuses.items()]


def _warn_of_contradictions(nodes: Sequence[Node]) -> None:
    names = defaultdict(list)
    for node in nodes:
        for clause in contradictions(node):
            names[clause].append(node.name)
    for clause, concerned in names.items():
        warn(f"a ResourceSlice contradicts the probe: on {listed(concerned)}, {clause}")


def _manifests(client: Client, api_version: str, pairing: Pairing, name: str) -> list[Manifest]:
    """Make the templates, after a DeviceClass for each driver that the cluster has none for."""
    stored, _ = client.collect(f"/apis/{api_version}/deviceclasses", lambda one: one)
    classes = {}
    missing = []
    for driver in (pairing.gpu_driver, pairing.nic_driver):
        if found := class_for(driver, stored):
            classes[driver] = found
            continue
        missing.append(new_class(driver, api_version))
        classes[driver] = missing[-1]["metadata"]["name"]
        warn(
            f"no DeviceClass plainly admits the devices of {driver}, so the output has one, for an admin to create"
        )
    return [*missing, *templates(pairing, name, api_version, classes)]
