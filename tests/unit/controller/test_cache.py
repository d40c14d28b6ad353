import asyncio

from gpurdma.controller.labels.cache import Cache
from gpurdma.controller.settings import Settings
from gpurdma.kube.workqueue import WorkQueue


def report(version, path):
    return {"metadata": {"name": "a", "uid": "u", "resourceVersion": version}, "status": {"path": path}}


def test_a_late_event_does_not_turn_a_report_back_but_has_it_read_again():
    fleet = Cache(Settings(), lambda: 0)
    fleet.offer_report(report("10", "none"))
    fleet.offer_report(report("9", "dmabuf"))
    assert (fleet.reports["a"].path, fleet.invalid) == ("none", {"a"})


def test_a_name_is_with_one_worker_and_comes_back_once_if_it_changed_meanwhile():
    async def run():
        queue = WorkQueue()
        queue.add("a")
        queue.add("a")
        taken = [await queue.take()]
        for name in "aab":
            queue.add(name)
        taken.append(await queue.take())
        queue.finish("a", failed=False)
        queue.finish("b", failed=True)
        assert len(queue) == 2
        for _ in range(2):
            taken.append(await queue.take())
            queue.finish(taken[-1], failed=False)
        assert (taken, len(queue), queue.stalled_for()) == (["a", "b", "a", "b"], 0, 0)

    asyncio.run(run())
