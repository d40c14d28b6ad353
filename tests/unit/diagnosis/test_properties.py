"""What holds for any observations at all, however odd. Seeded, so a failure repeats."""

import json
import random
from collections import Counter

import pytest

from gpurdma.diagnosis import shortening
from gpurdma.diagnosis.judge import judge
from gpurdma.model.conclusions import Conclusions, Verdict
from gpurdma.model.observations import Attempt, Attempts, Gpu, Host, Nic, Pair
from gpurdma.model.resource import Status
from gpurdma.model.vocabulary import DISTANCES
from tests.lab.reports import EXPORTED, MOVED, REGISTERED, failed

pytestmark = pytest.mark.slow

STAGES = [
    None,
    "load",
    "init",
    "allocate",
    "export",
    "open",
    "register",
    "connect",
    "write",
    "read",
    "compare",
]
ERRORS = [None, "EFAULT", "ENOMEM", "EPERM", "EOPNOTSUPP", "EPROTONOSUPPORT", "ENOTSUPP", "ENOENT", "Timeout"]
ERRORS += ["SIGSEGV", "Mismatch", "NotVram", "GpuBusy", "SymbolMissing", "NoProvider", "CUDA_ERROR_UNKNOWN"]


def observations(seed):
    pick = random.Random(seed)
    luck = pick.choice([0.2, 0.6, 0.9])

    def one(*choices):
        return pick.choice(choices)

    def attempt(good):
        if pick.random() < luck:
            return good
        wild = Attempt(
            result=one("ok", "failed", "failed", "skipped"), stage=one(*STAGES), error=one(*ERRORS)
        )
        return one(None, wild, wild, REGISTERED, failed("connect", "EIO"), failed("register", "EFAULT"))

    names = [f"nic{n}" for n in range(one(0, 1, 1, 2, 3, 4))]
    nics = [
        Nic(
            name=name,
            driver=one("mlx5_core", "mlx5_core", "efa", "rxe", None),
            active=one(True, True, True, True, False, None),
            device_id=one("15b3:1021", "15b3:1021", "15b3:101d", None),
            admin_down=pick.random() < 0.05,
            port_error=one("EIO", "EACCES") if pick.random() < 0.05 else None,
            gbps=one(400, 400, 100, None),
            iommu=one(None, "translating"),
            hidden=pick.random() < 0.1,
            excluded=pick.random() < 0.1,
            control=attempt(MOVED),
            dmabuf_import=attempt(None),
        )
        for name in names
    ]
    gpus = [
        Gpu(
            pci=f"0000:{n:02x}:00.0",
            vendor=one("nvidia", "amd", None),
            kernel_module=one("open", "proprietary", None),
            rdma_supported=one(True, False, None),
            busy=one(True, False, None),
            lost=pick.random() < 0.05,
            bar1_mib=one(256, 65536, None),
            rails=one(
                None,
                pick.sample(names, pick.randint(0, len(names))),
                ["unlisted"] if seed % 20 == 0 else None,
            ),
            export=attempt(EXPORTED),
            vmm_export=attempt(EXPORTED),
        )
        for n in range(one(0, 1, 1, 2, 2, 3))
    ]
    pairs = [
        Pair(
            gpu=gpu.pci,
            nic=name,
            distance=one(None, "PIX", *DISTANCES),
            acs_redirect=one(None, [], ["0000:01:00.0", "0000:02:00.0"]),
            dmabuf=attempt(MOVED),
            peermem=attempt(MOVED),
            vmm=one(None, Attempts(dmabuf=attempt(MOVED))),
        )
        for gpu in gpus
        for name in names
        if pick.random() < 0.95
    ]
    host = Host(
        p2pdma=one(True, False, None),
        memlock_bytes=one(-1, 0, 8 << 20, None),
        starting=pick.random() < 0.1,
        virtual_topology=pick.random() < 0.1,
    )
    return Status(host=host, gpus=gpus, nics=nics, pairs=pairs, accept_registration=one(True, None))


@pytest.fixture(scope="module")
def judged():
    return [judge(observations(seed)) for seed in range(3000)]


def test_the_sample_reaches_every_path(judged):
    counts = Counter(status.path for status in judged)
    assert len(counts) == 5
    assert min(counts.values()) > 30
    assert sum(status.evidence == "registration" for status in judged) > 5


def test_no_route_is_claimed_unless_every_gpu_has_a_passing_attempt_on_it(judged):
    for status in judged:
        nics = {nic.name: nic for nic in status.nics}
        for route in [
            route for route in ("dmabuf", "peermem") if getattr(status, route) or status.path == route
        ]:
            passing = set()
            for pair in status.pairs:
                attempt, nic = pair.attempt(route), nics[pair.nic]
                if attempt and not (nic.down or nic.port_error):
                    moved = (attempt.result, attempt.stage) == ("ok", "compare")
                    registered = (attempt.result, attempt.stage) == (
                        "ok",
                        "register",
                    ) or attempt.stage == "connect"
                    no_loopback = (
                        nic.control and nic.control.result == "failed" and attempt.result != "skipped"
                    )
                    if moved or (registered and no_loopback and status.accept_registration):
                        passing.add(pair.gpu)
            assert status.gpus
            assert passing == {gpu.pci for gpu in status.gpus}


def test_a_worker_that_died_never_shows_anything(judged):
    hung = failed("register", "Timeout")
    for status in judged:
        if status.gpus and any(nic.active and not nic.excluded and not nic.software for nic in status.nics):
            gpus = [gpu.but(export=EXPORTED, rails=None, lost=None) for gpu in status.gpus]
            pairs = [pair.but(dmabuf=hung, peermem=hung) for pair in status.pairs]
            nics = [nic.but(active=True, port_error=None, control=MOVED) for nic in status.nics]
            assert judge(status.but(gpus=gpus, nics=nics, pairs=pairs)).path == "unknown"


def test_the_order_of_devices_changes_nothing(judged):
    pick = random.Random(0)

    def shuffled(items):
        return items and pick.sample(items, len(items))

    for status in judged:
        gpus = [gpu.but(rails=shuffled(gpu.rails)) for gpu in shuffled(status.gpus)]
        pairs = [pair.but(acs_redirect=shuffled(pair.acs_redirect)) for pair in shuffled(status.pairs)]
        again = judge(status.but(gpus=gpus, nics=shuffled(status.nics), pairs=pairs))
        for field in Conclusions.model_fields:
            assert getattr(again, field) == getattr(status, field)


def test_judging_a_saved_judged_report_changes_nothing(judged):
    for status in judged:
        assert (
            judge(Status.model_validate(json.loads(json.dumps(status.to_json())))).to_json()
            == status.to_json()
        )


def test_the_reason_is_the_first_finding(judged):
    for status in judged:
        if status.reason not in ("Verified", "NotProbed"):
            assert (status.reason, status.message) == (status.findings[0].code, status.findings[0].message)
        assert (status.reason == "Verified") == (status.path == "dmabuf")


def test_a_shortened_report_is_judged_the_same(judged, monkeypatch):
    monkeypatch.setattr(shortening, "ROOMY_BYTES", 0)
    monkeypatch.setattr(shortening, "ROOMY_BYTES_WITH_FAULTS", 0)
    losing_pairs = 0
    for status in judged:
        short = shortening.shorten(status)
        losing_pairs += len(short.pairs) < len(status.pairs)
        again = judge(short)
        for field in Verdict.model_fields.keys() - {"reason", "message"}:
            assert getattr(again, field) == getattr(status, field)
    assert losing_pairs > len(judged) / 4
