import pytest

from gpurdma.diagnosis.rails import plan
from gpurdma.probe.prober import Prober, ProbeSettings
from tests.lab.rig import Rig
from tests.lab.standins import StandIns
from tests.lab.sysfs import gpu_address, server


@pytest.fixture
def make_rig(tmp_path):
    """A server whose GPUs and NICs are all stand-ins, under real pynvml and pyverbs."""
    pytest.importorskip("pyverbs", reason="needs the OS package python3-pyverbs")

    def make(gpus=1, nics_per_gpu=1, *, old_driver=False, **layout):
        tree = server(tmp_path / "root", gpus, nics_per_gpu, **layout)
        standins = StandIns(tmp_path / "control", old_driver=old_driver)
        nics = [path.name for path in (tree.sys / "class/infiniband").iterdir()]
        standins.set(gpus=map(gpu_address, range(gpus)), nics=nics, kind="efa" if layout.get("efa") else None)
        return Rig(tree, standins)

    return make


@pytest.fixture
def rig(make_rig, request):
    """One GPU, or as many as an indirect parameter says."""
    return make_rig(getattr(request, "param", 1))


@pytest.fixture
def prober(rig, monkeypatch):
    """In this process, for a plan that a test has changed. Its workers get the stand-ins."""
    for name, value in rig.standins.env.items():
        monkeypatch.setenv(name, value)
    return Prober(ProbeSettings(rig.tree.root))


@pytest.fixture
def planned(rig, prober):
    return plan(prober.scan(rig.tree.root))
