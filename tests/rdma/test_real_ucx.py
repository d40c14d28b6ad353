"""The rules for UCX's variables, against Debian's UCX on soft-RoCE."""

import re
import shlex
import shutil

import pytest

from tests.lab.containers import GPUS, explain, output
from tests.lab.guest import RDMA_DEVICE, RDMA_INTERFACE
from tests.lab.reports import changed, healthy

pytestmark = pytest.mark.skipif(not shutil.which("ucx_info"), reason="needs the OS package ucx-utils")

NODE = changed(
    healthy(),
    gpu={"rails": [RDMA_DEVICE]},
    nic={"name": RDMA_DEVICE, "driver": "rxe", "link_layer": "Ethernet"},
    pair={"nic": RDMA_DEVICE},
)
# This UCX knows no GPU, and passes over the name of a transport for one. Our rules want it.
TRANSPORTS = ["rc", "ib", "rc_v", "tcp", "ud", "rc_x", "dc", "RC", "sm, rc", "rc:aux", "\\rc"]
LEFT_OUT = ["^tcp", "^ud", "^rc_x", "^rc", "^ib", "^rc_verbs"]
DEVICES = [
    "rxe0:1",
    "all",
    "eth9,rxe0:1",
    "rxe0",
    "rxe0:2",
    "rxe",
    "rxe*",
    '"rxe0:1"',
    "^eth9",
    RDMA_INTERFACE,
    "",
]
SETTINGS = [
    *(("UCX_TLS", f"{value},cuda_copy") for value in TRANSPORTS),
    *(("UCX_TLS", value) for value in (*LEFT_OUT, "all", "all,rc", "")),
    *(("UCX_NET_DEVICES", value) for value in DEVICES),
    *(("UCX_IB_GPU_DIRECT_RDMA", value) for value in ("try", "Maybe", "false")),
]


def draws_no_word(name, value):
    device = f"/dev/infiniband/uverbs0 yes {NODE.nics[0].pci}  {RDMA_DEVICE}"
    inside = output({name: value}, device=[device], gpu=GPUS[:1], provider=["librxe-rdmav34.so"])
    findings = explain(inside, NODE, pod={"hostNetwork": True}, command=["ucx_perftest"]).findings
    return "LibrarySettingConflicts" not in {finding.code for finding in findings}


def test_a_setting_draws_a_finding_just_where_ucx_is_left_without_rdma(guest):
    asks = [f"env {shlex.quote(f'{name}={value}')} ucx_info -p -u t; echo ----" for name, value in SETTINGS]
    *answers, _ = guest.run("\n".join(asks)).stdout.split("----\n")
    # The flag `a` marks a transport that only helps others to connect.
    has_rdma = [bool(re.search(rf"flags -- rc_verbs/{RDMA_DEVICE}:1", answer)) for answer in answers]
    assert dict(zip(SETTINGS, has_rdma, strict=True)) == {
        setting: draws_no_word(*setting) for setting in SETTINGS
    }
