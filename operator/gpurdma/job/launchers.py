"""How launchers and training operators tell a pod, in its spec, that it is one rank among several."""

import re

from gpurdma.job import spec
from gpurdma.kube.api import Json

_NODE_COUNTS = re.compile(r"(?:\b(?:PET_)?NNODES|\bLWS_GROUP_SIZE|--nnodes)[= ][\"']?(?:\d+:)?(\d{1,9})")
"""The number of nodes, or the most of a range, for torchrun, vLLM, SGLang and LeaderWorkerSet."""
_MEETING_PLACES = re.compile(
    r"(?:\b(?:PET_)?(?:MASTER_ADDR|RDZV_ENDPOINT)|\bJAX_COORDINATOR_ADDRESS"
    r"|--master[-_]addr|--rdzv[-_]endpoint|--dist-init-addr)[= ][\"']?(\S+)"
)
_NOT_ANOTHER_POD = ("localhost", "127.", "0.0.0.0", "::1", "[::1]", "$")
"""A variable may well hold the pod's own address."""
_MPI_WORKER = "K_MPI_JOB_ROLE=worker"
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


def names_peers(pod: Json, container: str) -> bool:
    """Say whether a pod's spec makes this container one rank of a job on several pods."""
    stated = spec.containers(pod)[container]
    variables = [f"{entry['name']}={entry['value']}" for entry in stated.get("env", []) if entry.get("value")]
    text = " ".join([*variables, spec.command_line(stated)])
    # An indexed Job gives its pods a subdomain so that they can find each other. A JobSet does it for them.
    has_name_for_peers = _JOB_INDEX in pod["metadata"].get("annotations", {}) and "subdomain" in pod["spec"]
    return (
        has_name_for_peers
        or _MPI_WORKER in variables
        or any(int(count) > 1 for count in _NODE_COUNTS.findall(text))
        or any(not place.startswith(_NOT_ANOTHER_POD) for place in _MEETING_PLACES.findall(text))
    )
