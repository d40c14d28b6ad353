"""The two ends of a link, on the kinds of NIC that no guest has."""

import json
import os
import subprocess
import sys

import pytest

from gpurdma.model.failure import Failure
from tests.lab.standins import play_rates
from tests.lab.sysfs import gpu_address
from tests.lab.tools import ROOT

pytestmark = pytest.mark.pyverbs

ADDRESS = {
    "gid": "::ffff:192.0.2.1",
    "lid": 0,
    "qpns": [17],
    "psn": 5,
    "mtu": 4096,
    "reads": 16,
    "address": 0,
    "rkey": 9,
}


def join(rig, *, on_gpu=True, seed="second", counts=None):
    nic = next((rig.tree.sys / "class/infiniband").iterdir()).name
    command = [sys.executable, "-m", "tests.lab.link_ends", rig.tree.root, nic, gpu_address(0) * on_gpu, seed]
    command.append(json.dumps(counts or {}))
    printed = subprocess.check_output(command, env=os.environ | rig.standins.env, cwd=ROOT)
    assert not rig.standins.journal("leaked")
    ends = json.loads(printed)
    for end in ends:
        assert json.loads(end.pop("card"))["mtu"] == end.pop("mtu")
    return ends


def set_counters(rig, counts):
    port = next(rig.tree.sys.glob("class/infiniband/*/ports/1"))
    for file, count in counts.items():
        rig.tree.file(f"{port.relative_to(rig.tree.root)}/{file}", str(count))


@pytest.mark.parametrize("efa", [None, "read write", "read"])
def test_both_ends_move_and_time_gpu_memory(make_rig, efa):
    rig = make_rig(efa=bool(efa))
    play_rates(rig.tree, rig.standins, gbps=90)
    rig.standins.set(efa=efa)
    assert join(rig) == [{"sent": True, "gbps": pytest.approx(90, rel=0.1)}] * 2


def test_a_partner_cannot_read_what_an_earlier_job_left_in_gpu_memory(rig):
    play_rates(rig.tree, rig.standins, gbps=90)
    rig.standins.set(leftovers=1)
    assert [end["sent"] for end in join(rig)] == [True, True]


def test_reach_opens_no_gpu_and_uses_the_traffic_class(rig):
    rig.standins.set(kind="roce")
    assert join(rig, on_gpu=False) == [{"sent": True}] * 2
    assert not rig.standins.journal("context")
    assert {line.split()[-1] for line in rig.standins.journal("connect")} == {"106"}


@pytest.mark.parametrize("grh_required", [None, 1])
def test_the_service_level_reaches_the_queue_pairs(rig, grh_required):
    rig.standins.set(grh_required=grh_required)
    join(rig, on_gpu=False)
    assert rig.standins.journal("service level") == ["service level 3"] * 2


def test_an_end_says_that_it_has_only_a_link_local_address(rig):
    rig.standins.set(kind="roce", gids="LL")
    assert join(rig, on_gpu=False) == [{"sent": True, "link_local": True}] * 2


@pytest.mark.parametrize("gaps", ["packet_seq_err", "seq_err_naks_rcvd", "rcvd_seq_err"])
def test_a_few_gaps_and_the_links_own_errors_are_reported(rig, gaps):
    play_rates(rig.tree, rig.standins, gbps=800)
    before = {f"hw_counters/{gaps}": 7, "counters/symbol_error": 5, "counters/port_rcv_errors": 90}
    set_counters(rig, before)
    end = join(rig, counts=dict(zip(before, (10, 17, 0), strict=True)))[0]
    assert (end["resent_ppm"], end["link_errors"]) == (1, {"symbol_error": 12})


def test_a_slow_stream_has_enough_packets_for_a_loss_to_show(rig):
    play_rates(rig.tree, rig.standins, gbps=0.02)
    set_counters(rig, {"hw_counters/rcvd_seq_err": 0})
    # Three gaps are at most this share of a thousand packets.
    assert 0 < join(rig, counts={"hw_counters/rcvd_seq_err": 3})[0]["resent_ppm"] <= 3000


def test_bytes_that_are_not_the_partners_are_a_mismatch(rig):
    assert join(rig, on_gpu=False, seed="another")[0] == {"stage": "compare", "error": "Mismatch"}


@pytest.mark.parametrize(
    "wrong",
    [
        *({"gid": gid} for gid in ("::", "ff02::1", "::ffff:224.0.0.1", "fe80::1%eth0", "gpu-7", None)),
        *({"qpns": numbers} for numbers in ([], [1 << 24], [-1], ["17"], 17, [17] * 17)),
        *(
            {"lid": 0xC000},
            {"mtu": 1500},
            {"psn": 1.0},
            {"rkey": 1 << 32},
            {"address": True},
            {"reads": None},
        ),
        *("", "[]", "null", "{}", "[" * 320),
    ],
    ids=lambda wrong: str(wrong)[:30],
)
def test_an_address_that_no_port_could_have_is_refused(wrong):
    address = pytest.importorskip("gpurdma.verbs.address", reason="needs the OS package python3-pyverbs")
    assert address.parse_address(json.dumps(ADDRESS)) == ADDRESS | {
        "gid": "0000:0000:0000:0000:0000:ffff:c000:0201"
    }
    with pytest.raises(Failure, match="BadCard"):
        address.parse_address(wrong if isinstance(wrong, str) else json.dumps(ADDRESS | wrong))
