"""A cluster with one real node: containerd and a kubelet in the guest, wired to a control plane by a tap device.

It all lives in a network namespace of its own, which has no way out. The kubelet changes sysctls and cgroups,
so it never runs on the host.
"""

import ctypes
import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.lab.api import NODES
from tests.lab.control_plane import NOT_READY, ControlPlane
from tests.lab.guest import Guest, qemu_path, why_no_guest
from tests.lab.guest_kernel import kernel, output_of, system_tool
from tests.lab.image import PAUSE
from tests.lab.node_disk import container_runtime
from tests.lab.processes import Process
from tests.lab.tools import tool
from tests.lab.waiting import wait_for

NODE = "guest"
KUBELET_ROOT = "/run/disk/kubelet"
_HOST, _GUEST, _POD_RANGE, _SERVICE = "198.51.100.1", "198.51.100.2", "203.0.113.0/24", "10.96.0.1"
_CLONE_NEWNET = 0x40000000

_HOST_NETWORK = f"""
link set lo up
address add {_HOST}/32 dev lo
address add {_SERVICE}/32 dev lo
tuntap add tap0 mode tap
link set tap0 up
route add {_GUEST} dev tap0
route add {_POD_RANGE} via {_GUEST}
"""

_PREPARE_GUEST = f"""
set -e
modprobe -a virtio_net virtio_blk crc32c_generic ext4 veth
echo {NODE} > /proc/sys/kernel/hostname
ip address add {_GUEST}/24 dev eth0
ip link set eth0 up
ip route add default via {_HOST}
mount -t cgroup2 none /sys/fs/cgroup
mount -t debugfs none /sys/kernel/debug
mkdir /run/disk
mount /dev/vda /run/disk
mount --make-rshared /
rm -f /etc/resolv.conf /etc/machine-id
touch /etc/resolv.conf
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
"""

_CONTAINERD = """
version = 2
root = "/run/disk/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
cni.bin_dir = "{plugins}"
cni.conf_dir = "{networks}"
"""


@dataclass(frozen=True)
class Cluster:
    plane: ControlPlane
    guest: Guest


def why_no_node() -> str | None:
    if os.geteuid():
        return "the node tests need root, to build an image and make a network namespace"
    if missing := [name for name in ("buildah", "mmdebstrap", "socat", "mkfs.ext4") if not system_tool(name)]:
        return f"the node tests need {', '.join(missing)}"
    return why_no_guest()


@contextmanager
def _own_network() -> Iterator[None]:
    """For this thread, and for the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as original:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            output_of("ip", "-batch", "-", stdin=_HOST_NETWORK.encode())
            yield
        finally:
            libc.setns(original.fileno(), _CLONE_NEWNET)


def _start_containerd(guest: Guest) -> None:
    runtime, networks = container_runtime(), guest.shared / "networks"
    networks.mkdir()
    plugin = {
        "type": "ptp",
        "ipam": {"type": "host-local", "subnet": _POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]},
    }
    (networks / "pods.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin]})
    )
    config = guest.shared / "containerd.toml"
    config.write_text(_CONTAINERD.format(pause=PAUSE, plugins=runtime / "lib/cni", networks=networks))
    programs = shlex.quote(f"{runtime}/bin:{runtime}/sbin")
    guest.start(
        f"PATH={programs}:$PATH exec containerd --config containerd.toml 2> containerd.log", cwd=guest.shared
    )


def _start_kubelet(guest: Guest, plane: ControlPlane) -> None:
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": shutil.copy(plane.authority.certificate, guest.shared)}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "evictionHard": {"memory.available": "10Mi"},
        # The disk's images cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
    }
    (guest.shared / "kubelet.json").write_text(json.dumps(settings, default=str))
    shutil.copy(plane.kubelet_kubeconfig(NODE), guest.shared / "kubeconfig")
    flags = f"--config=kubelet.json --kubeconfig=kubeconfig --root-dir={KUBELET_ROOT} --node-ip={_GUEST}"
    runtime_is_up = "until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done"
    guest.start(
        f"{runtime_is_up}; exec {shlex.quote(str(tool('kubelet')))} {flags} 2> kubelet.log", cwd=guest.shared
    )


@contextmanager
def cluster_with_node(folder: Path, disk: Path) -> Iterator[Cluster]:
    """Logs go to `folder`, whose `shared` is the guest's shared folder."""
    # Nothing can be fetched from inside the namespace.
    kernel()
    for name in ("etcd", "kube-apiserver", "kubectl", "kubelet", "helm"):
        tool(name)
    devices = [
        *("-netdev", "tap,id=wire,ifname=tap0,script=no,downscript=no"),
        *("-device", "virtio-net-pci,netdev=wire,romfile="),
        *("-drive", f"file={qemu_path(disk)},format=raw,if=virtio,snapshot=on"),
    ]
    with ExitStack() as stack:
        stack.enter_context(_own_network())
        guest = stack.enter_context(Guest(folder / "shared", memory_mib=4096, cpus=2, devices=devices))
        guest.run(_PREPARE_GUEST, check=True)
        _start_containerd(guest)
        # The node's controllers stay off: a starved guest that misses a heartbeat must not lose its pods.
        plane = stack.enter_context(ControlPlane(folder / "control-plane", _HOST))
        # In place of kube-proxy, for the one Service that pods use.
        forward = ["socat", f"TCP-LISTEN:443,bind={_SERVICE},fork", f"TCP:{_HOST}:{plane.port}"]
        stack.enter_context(Process(forward, folder / "socat.log"))
        _start_kubelet(guest, plane)
        wait_for(lambda: plane.get(f"{NODES}/{NODE}"), "the kubelet to register", timeout=300, interval=1)
        plane.kubectl("wait", "--for=condition=Ready", f"node/{NODE}", "--timeout=300s")
        plane.kubectl("taint", "node", NODE, f"{NOT_READY}-")
        yield Cluster(plane, guest)
