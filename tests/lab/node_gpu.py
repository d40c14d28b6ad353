"""A stand-in GPU for the guest's agent. It arrives through the chart's ordinary values, as one mounted folder."""

import shutil
from pathlib import Path
from typing import Any

from tests.lab.standins import StandIns, libraries
from tests.lab.sysfs import gpu_address, server

_LIVE = (
    "sys/devices/virtual",
    "sys/class/infiniband",
    "sys/class/infiniband_verbs",
    "proc/uptime",
    "proc/sys/kernel/random",
)


def stand_in_gpu(folder: Path) -> dict[str, Any]:
    """Values for `agent`. The GPU's sysfs is made up; the RDMA device and the boot are the guest's own."""
    root = server(folder / "root", gpus=1, nics_per_gpu=0).root
    for path in _LIVE:
        shutil.rmtree(root / path, ignore_errors=True)
        (root / path).symlink_to(f"/{path}")
    stand_ins = StandIns(folder / "control", verbs="shim")
    stand_ins.set(gpus=[gpu_address(0)])
    mounts = {"machine": folder, "libraries": libraries()}
    return {
        "root": str(root),
        "extraEnv": [{"name": name, "value": value} for name, value in stand_ins.env.items()],
        "extraVolumes": [{"name": name, "hostPath": {"path": str(path)}} for name, path in mounts.items()],
        "extraVolumeMounts": [{"name": name, "mountPath": str(path)} for name, path in mounts.items()],
    }
