from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.shortening import shorten
from tests.lab.reports import changed, example, failed, healthy


def test_a_real_machine_is_stored_whole():
    for kind in ("dmabuf", "broken"):
        assert shorten(status := example(kind, 8, 4)) == status


def test_the_one_failing_gpu_of_too_many_is_kept():
    refused = failed("register", "EIO")
    status = judge(changed(healthy(200, 2), pair={"dmabuf": refused, "peermem": refused}, only=399))
    short = shorten(status)
    assert (len(short.gpus), len(short.nics), short.shortened) == (128, 256, True)
    assert (short.path, short.gpus_capable, short.findings) == ("partial", 199, status.findings)
    assert judge(short).path == "partial"


def test_of_many_rails_that_say_the_same_one_is_kept():
    status = judge(changed(healthy(4, 40), pair={"peermem": failed("register", "EIO")}, only=7))
    short = shorten(status)
    # Each GPU's first rail also has the attempts on memory from cuMemCreate.
    kept = [0, 1, 7, 40, 41, 80, 81, 120, 121]
    assert [pair.nic for pair in short.pairs] == [f"mlx5_{number}" for number in kept]
    assert [len(gpu.rails) for gpu in short.gpus] == [40, 40, 40, 40]


def test_long_text_is_clipped():
    short = shorten(judge(changed(healthy(), gpu={"name": "x" * 5000})))
    assert (short.gpus[0].name, short.path) == ("x" * 253 + "...", "dmabuf")
