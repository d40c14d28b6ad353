"""The timed stream under real pyverbs, between two soft-RoCE devices that a shaped switch joins."""

import json
import sys

import pytest

from tests.lab import fabric
from tests.lab.guest import RDMA_DEVICE

PAYLOAD_SHARE = 4096 / (4096 + 58)
"""Each packet has Ethernet, IP, UDP and transport headers, and a checksum."""


def test_a_link_that_is_shaped_to_a_known_rate_reads_that_rate(guest):
    fabric.cable(guest)
    fabric.shape(guest, mbps=10)
    command = [sys.executable, "-m", "tests.lab.stream", *fabric.DEVICES, "60", "write", "read"]
    runs = map(json.loads, guest.run(command, check=True).stdout.splitlines()[1:])
    assert [run["gbps"] * 1000 for run in runs] == [pytest.approx(10 * PAYLOAD_SHARE, rel=0.1)] * 2


def test_the_kernels_own_counters_show_a_quiet_port(guest):
    port = f"/sys/class/infiniband/{RDMA_DEVICE}/ports/1"
    program = f"from gpurdma.probe.worker.traffic import *; print(bool(quiet_ports([Path('{port}')], 0.1)))"
    assert guest.run([sys.executable, "-c", program], check=True).stdout == "True\n"
