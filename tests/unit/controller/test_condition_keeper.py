import asyncio
import contextlib
from types import SimpleNamespace

from gpurdma.controller.labels.decision import EffectiveVerdict
from gpurdma.controller.labels.views import NodeView
from gpurdma.controller.remediation.condition import ConditionKeeper
from gpurdma.kube import workqueue
from gpurdma.kube.api import ApiError

HEALTHY = {"gpurdma.io/healthy": "true"}


def keep_conditions(errors):
    """Has the keeper look at the nodes of `errors`, whose writes raise those, until it has written another's."""

    async def run():
        written = asyncio.Event()

        async def request(_method, path, *_, **__):
            if error := errors.get(path.split("/")[-2]):
                raise error
            written.set()

        names = [*errors, "sound"]
        cache = SimpleNamespace(nodes=dict.fromkeys(names, NodeView("uid", "1", HEALTHY)))
        verdict = EffectiveVerdict("dmabuf", "Verified", "", HEALTHY)
        reconciler = SimpleNamespace(
            followers=[], labelled_verdict=lambda _: verdict, cache=cache, sees_all=lambda: False
        )
        keeper = ConditionKeeper(SimpleNamespace(request=request, now=lambda: 0), reconciler, 100)
        for name in names:
            keeper.queue.add(name)
        task = asyncio.create_task(keeper.run())
        await asyncio.wait([task, asyncio.create_task(written.wait())], return_when=asyncio.FIRST_COMPLETED)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(run())


def test_an_odd_node_does_not_stop_the_others(caplog):
    keep_conditions({"odd": KeyError("type")})
    assert "KeyError" in caplog.text


def test_a_node_waits_for_as_long_as_the_server_asked(monkeypatch):
    delays = []
    monkeypatch.setattr(workqueue.WorkQueue, "add_after", lambda _queue, _name, delay: delays.append(delay))
    keep_conditions({"throttled": ApiError(429, "too many requests", retry_after=20)})
    assert min(delays) >= 20
