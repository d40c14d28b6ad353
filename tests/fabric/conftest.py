"""One guest for all these tests, with the cables of four nodes that have two soft-RoCE rails each."""

import pytest

from tests.lab.guest import require_guest
from tests.lab.guest_fabric import GuestFabric


@pytest.fixture(scope="session")
def fabric(tmp_path_factory):
    require_guest()
    with GuestFabric(tmp_path_factory.mktemp("fabric"), nodes=4, rails=2) as running:
        running.boot()
        yield running
        assert "Traceback" not in running.logs()
