import asyncio

import pytest

from gpurdma.kube import informer


def audit(monkeypatch, on_the_server):
    """The list showed an object that the cache has never had."""
    monkeypatch.setattr(informer, "_FIRST_RELIST_SECONDS", 0)
    monkeypatch.setattr(informer, "watch_deadline", lambda seconds: seconds)

    async def list_again():
        return on_the_server

    return asyncio.run(informer.await_watch({}, {"a": "1"}, {}.get, list_again, 1))


def test_an_object_that_came_and_went_is_not_waited_for(monkeypatch):
    assert audit(monkeypatch, {}) is None


def test_an_object_that_is_still_there_shows_that_the_watch_missed_it(monkeypatch):
    with pytest.raises(informer.WatchMissed) as missed:
        audit(monkeypatch, {"a": "1"})
    assert missed.value.names == {"a"}
