"""Watching on a real kernel: its counters, its messages about interfaces, and its log."""

import json
import sys

BOOT = ["Boot", None, None]


def test_a_lost_carrier_is_told_from_an_administrator_and_the_kernels_lines_from_others(guest):
    found = json.loads(guest.run([sys.executable, "-m", "tests.lab.watching_guest"], check=True).stdout)
    for event in ("nothing", "switched off", "a line from user space"):
        assert found[event] == {"history": [BOOT], "watched": []}, event
    assert found["lost carrier"] == {
        "history": [BOOT, ["LinkDown", "watched", 3]],
        "watched": [{"nic": "watched", "flapping": True}],
    }
    assert found["counters"]["net/carrier_down_count"] >= 3
    assert {"hw_counters/link_downed", "hw_counters/retry_exceeded_err"} <= found["counters"].keys()
    assert found["lines"].count("infiniband watched: added wire0") == 1
    assert not [line for line in found["lines"] if "NVRM" in line]
