"""One guest for all these tests, with four nodes that have two soft-RoCE rails each.

Agents are slow to start there, so the tests share those too. `test_busy_nodes.py` comes first, as it needs nodes that
have never reached each other.
"""

import pytest

from tests.lab.guest import require_guest
from tests.lab.guest_fabric import GuestFabric


@pytest.fixture(scope="session")
def fabric(tmp_path_factory):
    require_guest()
    with GuestFabric(tmp_path_factory.mktemp("fabric"), nodes=4, rails=2) as running:
        running.boot()
        running.start_nodes("--timeout=3m")
        yield running
        assert "Traceback" not in running.logs()
