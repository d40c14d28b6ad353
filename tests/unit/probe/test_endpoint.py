"""Two endpoints that share nothing but their addresses, as two nodes would."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.pyverbs

MEET = """
import ctypes, json, sys
from pathlib import Path
from gpurdma.verbs.adapter import open_adapter

sent, received = ctypes.create_string_buffer(b"gradients", 4096), ctypes.create_string_buffer(4096)
with (
    open_adapter(Path(sys.argv[1]), "mlx5_0") as one,
    open_adapter(Path(sys.argv[1]), "mlx5_1") as other,
    one.register(ctypes.addressof(sent), 4096) as source,
    other.register(ctypes.addressof(received), 4096) as target,
    one.endpoint(source, next(one.port.gid_indexes()), queue_pairs=3) as here,
    other.endpoint(target, next(other.port.gid_indexes()), queue_pairs=2) as there,
):
    addresses = json.loads(json.dumps([here.endpoint_address, there.endpoint_address]))
    here.connect(addresses[1], traffic_class=106)
    there.connect(addresses[0], traffic_class=106)
    here.transfer("write", 4096, timeout=5)
print(json.dumps([received.value.decode(), here.queue_pairs]))
"""


def test_they_agree_on_the_lower_mtu_and_the_fewer_queue_pairs(make_rig):
    rig = make_rig(1, 2)
    rig.standins.set(kind="roce")
    rig.standins.set("mlx5_1", mtu=1024)
    command = [sys.executable, "-c", MEET, rig.tree.root]
    printed = subprocess.check_output(command, env=os.environ | rig.standins.env)
    assert json.loads(printed) == ["gradients", 2]
    assert rig.standins.journal("connect") == [
        f"connect {nic} mtu 1024 reads 16 retries 6 class 106" for nic in ["mlx5_0"] * 2 + ["mlx5_1"] * 2
    ]
