import pytest

from tests.lab.control_plane import ControlPlane


@pytest.fixture
def own_plane(tmp_path):
    """One for each test: a release that a failure left behind would fail the next test too.

    As on OpenShift, only one who may delete an object may change its owners.
    """
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with ControlPlane(tmp_path / "plane", api_flags=flags) as plane:
        yield plane
