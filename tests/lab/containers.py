"""Imagined containers on imagined nodes, judged by the product's own rules."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import yaml

from gpurdma.diagnosis.judge import judge
from gpurdma.job import spec
from gpurdma.job.environment import trace
from gpurdma.job.explanation import Explanation, explain_job
from gpurdma.job.fetch import describe
from gpurdma.job.placement import JobOnNode
from gpurdma.model.resource import Status
from tests.lab.reports import healthy

NODE = healthy(4)
GPUS = [gpu.pci for gpu in NODE.known_gpus]


def rail(index: int, opens: str = "yes") -> str:
    return f"/dev/infiniband/uverbs{index} {opens} {NODE.known_nics[index].pci}  mlx5_{index}"


def output(env: Mapping[str, str] | None = None, **changes: Iterable[str]) -> str:
    """What the script prints in a good container with all four GPUs."""
    facts = {
        "variable": [f"{name} {value}" for name, value in (env or {}).items()],
        "device": [rail(index) for index in range(4)],
        "gpu": GPUS,
        "user": ["0"],
        "capabilities": ["0000000000004000"],
        "users": ["4294967295"],
        "memlock": ["8388608 8388608"],
        "libibverbs": [""],
        "provider": ["libmlx5-rdmav34.so", "libefa.so.1"],
    } | changes
    return "".join(f"{kind} {text}\0" for kind, texts in facts.items() for text in texts) + "end\0"


def explain(
    inside: str | None = None,
    node: Status = NODE,
    *,
    pod: Any = (),
    annotations: Any = (),
    claims: Any = (),
    maps: Any = (),
    offered: Any = (),
    placement: Any = (),
    known: Any = (),
    **fields: Any,
) -> Explanation:
    """`fields` are the container's, `offered` is the Node's allocatable, and `placement` goes to JobOnNode.

    `known` holds fields of the Container that come from neither its spec nor its inside.
    """
    container = {"name": "train", **fields}
    whole = {
        "metadata": {"annotations": dict(annotations)},
        "spec": {"containers": [container], **dict(pod)},
        "status": {},
    }
    stated = replace(spec.read_container(whole, "train", dict(claims)), **dict(known))
    seen = describe(stated, trace(whole, container, dict(maps)), inside, "exec was refused")
    resources = spec.offered_rdma({"status": {"allocatable": dict(offered)}})
    return explain_job(JobOnNode(seen, judge(node), resources, **dict(placement)), "gpu-0")


def summary(explanation: Explanation) -> str:
    """The answer, and the codes of the pod's own errors."""
    own = ("Pod", "Image", "Library")
    codes = [
        each.code for each in explanation.findings if each.severity == "error" and each.code.startswith(own)
    ]
    return " ".join([explanation.answer, *codes])


def patch(explanation: Explanation) -> Any:
    """The YAML of the first finding's fix."""
    return yaml.safe_load(explanation.findings[0].fix.partition("\n")[2])


def change(explanation: Explanation) -> Any:
    """What that YAML changes in the container."""
    [container] = patch(explanation)["containers"]
    assert container.pop("name") == "train"
    return container


def limits(**resources: object) -> dict[str, Any]:
    names = {
        "gpus": "nvidia.com/gpu",
        "rdma": "rdma/ib",
        "efa": "vpc.amazonaws.com/efa",
        "odd": "acme.io/fast",
    }
    return {"limits": {names.get(name, name): str(count) for name, count in resources.items()}}
