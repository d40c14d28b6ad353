"""The operator's API session on its own, where a whole process would hide the moment that matters."""

import asyncio
import shutil
import time

import pytest

from gpurdma.kube.api import MERGE_PATCH, NODES
from gpurdma.kube.async_client import AsyncClient
from gpurdma.kube.credentials import ClusterError, from_pod


@pytest.fixture
def in_pod(cluster, tmp_path):
    """Credentials as a pod has them, from files that the kubelet replaces."""
    shutil.copy(cluster.authority.certificate, tmp_path / "ca.crt")
    (tmp_path / "token").write_text(cluster.admin_token)
    return lambda: from_pod(cluster.address, str(cluster.port), tmp_path)


def test_a_rotated_token_is_used_before_any_request_fails(cluster, in_pod, tmp_path):
    async def users():
        async with AsyncClient(in_pod) as session:
            for token in (cluster.admin_token, cluster.token("default", "default")):
                (tmp_path / "token").write_text(token)
                review = await session.request(
                    "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}
                )
                yield review["status"]["userInfo"]["username"]

    async def run():
        return [user async for user in users()]

    assert asyncio.run(run()) == ["admin", "system:serviceaccount:default:default"]


def test_a_write_does_not_leave_if_the_lease_ran_out_while_it_connected(cluster, in_pod):
    before = cluster.add_node("a")

    async def run():
        async with AsyncClient(in_pod) as session:
            patch = {"metadata": {"labels": {"gpurdma.io/path": "dmabuf"}}}
            writing = asyncio.create_task(
                session.request("PATCH", f"{NODES}/a", patch, content_type=MERGE_PATCH)
            )
            await asyncio.sleep(0)
            session.may_write = lambda: False
            await writing

    with pytest.raises(ClusterError, match="the Lease is not held"):
        asyncio.run(run())
    assert cluster.get(f"{NODES}/a") == before


def test_the_time_is_the_servers_though_our_own_clock_is_an_hour_off(in_pod, monkeypatch):
    true_time = time.time
    with monkeypatch.context() as wrong:
        wrong.setattr(time, "time", lambda: true_time() + 3600)
        session = AsyncClient(in_pod)

    async def run():
        async with session:
            await session.get(NODES)

    assert session.now() - true_time() == pytest.approx(3600, abs=60)
    asyncio.run(run())
    assert session.now() - true_time() == pytest.approx(0, abs=60)
