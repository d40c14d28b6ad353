import asyncio

import pytest

from gpurdma.kube.api import ApiError
from gpurdma.kube.health import Health
from gpurdma.kube.workqueue import WorkQueue


def test_a_name_is_with_one_worker_and_comes_back_once_if_it_changed_meanwhile_or_failed():
    queue = WorkQueue("testing")
    steps = []

    async def work(name):
        steps.append(f"begin {name}")
        if steps == ["begin a"]:
            for added in "aab":
                queue.add(added)
        await asyncio.sleep(0)
        steps.append(f"end {name}")
        if name == "b" and steps.count("end b") == 1:
            raise ApiError(409, "conflict")

    async def run():
        queue.add("a")
        queue.add("a")
        workers = asyncio.create_task(queue.run(work, workers=3))
        await queue.drain()
        workers.cancel()

    asyncio.run(run())
    for name in "ab":
        assert [step for step in steps if step.endswith(name)] == [f"begin {name}", f"end {name}"] * 2
    assert (queue.stalled_for(), queue.health.problem) == (0, None)


def test_a_request_outlasts_any_outage_and_not_a_lasting_refusal():
    codes = iter([403, 503, 503, 403, 404, 500])

    async def request():
        raise ApiError(next(codes), "no")

    with pytest.raises(ApiError) as raised:
        asyncio.run(Health("testing").retry(request, refusal_timeout=0))
    assert raised.value.code == 404
