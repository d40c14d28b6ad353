"""A stand-in GPU for the guest's agent. It arrives through the chart's ordinary values, as mounted folders."""

import shutil
import sys
from typing import Any

from tests.lab.guest import Guest
from tests.lab.node import KUBELET_ROOT
from tests.lab.pod_resources import describe_gpu
from tests.lab.standins import StandIns, libraries
from tests.lab.sysfs import gpu_address, server

_ROOT = "/run/machine"
_LIVE = ("sys/devices/virtual", "sys/class/infiniband", "sys/class/infiniband_verbs", "sys/class/net")
# The tree is copied into the guest's memory, as the shared folder is slow to walk.
_ASSEMBLE = f"""
set -e
cp -a root {_ROOT}
mount -t proc proc {_ROOT}/proc
mount -t tmpfs driver {_ROOT}/proc/driver
cp -a root/proc/driver/nvidia {_ROOT}/proc/driver
"""


def gpu_stand_ins(guest: Guest) -> StandIns:
    return StandIns(guest.shared / "gpu/control", verbs="shim")


def stand_in_gpu(guest: Guest) -> dict[str, Any]:
    """Offer the GPU to the kubelet, and give the values for `agent`.

    The GPU's sysfs and its driver's files are made up; the RDMA device, the processes and the boot are the guest's own.
    """
    folder = guest.shared / "gpu"
    tree = server(folder / "root", gpus=1, nics_per_gpu=0)
    tree.module("nvidia_peermem", refcnt=0)
    root = tree.root
    for path in _LIVE:
        shutil.rmtree(root / path, ignore_errors=True)
        (root / path).symlink_to(f"/{path}")
    # Whatever its root, a kubelet meets its plugins here. The path is the guest's own.
    plugins = "/var/lib/kubelet/device-plugins"
    uuid = describe_gpu(root, gpu_address(0))
    guest.run(_ASSEMBLE, cwd=folder, check=True)
    guest.start([sys.executable, "-m", "tests.lab.node_device_plugin", plugins, uuid])
    stand_ins = gpu_stand_ins(guest)
    stand_ins.set(gpus=[gpu_address(0)])
    mounts = {"machine": _ROOT, "stand-ins": folder, "libraries": libraries()}
    return {
        "root": _ROOT,
        "podResourcesPath": f"{KUBELET_ROOT}/pod-resources",
        "extraEnv": [{"name": name, "value": value} for name, value in stand_ins.env.items()],
        "extraVolumes": [{"name": name, "hostPath": {"path": str(path)}} for name, path in mounts.items()],
        "extraVolumeMounts": [{"name": name, "mountPath": str(path)} for name, path in mounts.items()],
    }
