"""What shows that a job's pods work together, and are no mere replicas."""

from dataclasses import replace

import pytest

from gpurdma.job.container import Container, Inside
from gpurdma.job.launchers import names_peers
from gpurdma.job.member import JobNode, Life, Member
from gpurdma.job.peers import talk_between_nodes
from gpurdma.job.seating import seated
from tests.lab.jobs import START

INDEXED = {"annotations": {"batch.kubernetes.io/job-completion-index": "0"}}


def pod(command="", metadata=None, spec=None, **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    container = {"name": "main", "command": ["sh", "-c", command], "env": env}
    return {"metadata": metadata or {}, "spec": {"containers": [container], **(spec or {})}}


@pytest.mark.parametrize(
    "rank",
    [
        pod(MASTER_ADDR="train-master-0", WORLD_SIZE="16"),
        pod(PET_NNODES="1:4"),
        pod(LWS_GROUP_SIZE="2"),
        pod(K_MPI_JOB_ROLE="worker"),
        pod(JAX_COORDINATOR_ADDRESS="train-0.train:1234"),
        pod("torchrun --nnodes=2 train.py"),
        pod("torchrun --nnodes $NODES --rdzv-endpoint 'train-0:29400' train.py"),
        pod("python -m sglang.launch_server --dist-init-addr serve-0:5000"),
        pod(metadata=INDEXED, spec={"subdomain": "train"}),
    ],
)
def test_a_rank_names_its_peers(rank):
    assert names_peers(rank, "main")


@pytest.mark.parametrize(
    "replica",
    [
        pod("vllm serve llama --tensor-parallel-size 8", NCCL_DEBUG="INFO"),
        pod(MASTER_ADDR="localhost", WORLD_SIZE="8"),
        pod(MASTER_ADDR="$(POD_IP)"),
        pod(LWS_GROUP_SIZE="1", MY_NNODES="4"),
        pod("torchrun --nnodes 1 --master_addr=127.0.0.1 batch.py"),
        pod(metadata=INDEXED),
        pod(spec={"subdomain": "of-a-stateful-set"}),
    ],
)
def test_a_replica_does_not(replica):
    assert not names_peers(replica, "main")


@pytest.mark.parametrize(
    ("far_end", "host_network", "expected"),
    [
        ("10.1.0.2", False, True),
        ("10.1.0.2", True, False),
        ("10.1.0.1", False, False),
        ("10.9.9.9", False, False),
    ],
)
def test_a_connection_counts_if_it_is_the_pods_own_and_leads_to_another_node(far_end, host_network, expected):
    first, *others = (
        Member(
            name=address, life=Life(started=START, addresses=frozenset([address])), node=JobNode(name=node)
        )
        for address, node in (("10.1.0.0", "gpu-0"), ("10.1.0.1", "gpu-0"), ("10.1.0.2", "gpu-1"))
    )
    bare = Inside((), frozenset(), True, True, True, None, True, frozenset())
    container = Container("main", host_network=host_network, inside=replace(bare, connected_to={far_end}))
    assert talk_between_nodes([seated(first, container), *others]) == expected
