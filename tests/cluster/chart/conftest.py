import pytest

from tests.lab.control_plane import ControlPlane


@pytest.fixture(scope="package")
def empty_plane(tmp_path_factory):
    """With no CRD, which the chart must own. A test leaves it as it found it."""
    with ControlPlane(tmp_path_factory.mktemp("chart")) as plane:
        yield plane
