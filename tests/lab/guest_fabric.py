"""Several nodes in one guest: real agents on soft-RoCE rails, with a switch for each rail in which faults are made.

The NIC nNrR is node N's on rail R, and is cabled to the port of that name on the bridge railR. The agents' one way
out of the guest leads to the control plane. Their GPUs are stand-ins.
"""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tests.lab import agent_process, operator_process
from tests.lab.api import REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.guest import Guest
from tests.lab.rig import GPURDMA, gpurdma
from tests.lab.standins import StandIns, libraries
from tests.lab.sysfs import Tree, gpu_address
from tests.lab.waiting import wait_for

MBPS = 10
"""Every port is shaped to this, since soft-RoCE's own rate wanders with the CPU."""

_API = "10.0.2.100"
_SWITCH = """
set -e
modprobe -a virtio_net veth bridge sch_tbf sch_netem sch_ingress cls_u32 act_gact
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
# All addresses are local. Take packets that come from one, and let only its owner answer ARP.
cd /proc/sys/net/ipv4/conf/default
echo 1 > accept_local; echo 0 > rp_filter; echo 1 > arp_ignore; echo 2 > arp_announce
ip netns add switch
"""
# Without a queue of its own, a veth tells its sender of a drop at the far end, which no cable does.
_CABLE = """
ip link add e{nic} mtu 4200 type veth peer name {nic} mtu 4200 netns switch
ip address add 198.18.{rail}.{host}/24 dev e{nic}
ip link set e{nic} up
tc qdisc add dev e{nic} root pfifo limit 10000
ip -netns switch link set {nic} master rail{rail} up
rdma link add {nic} type rxe netdev e{nic}
"""
_PORT, _QUEUE = "ip -netns switch link set", "tc -netns switch qdisc"
_LEFTOVERS = (
    "rdma resource show mr; rdma resource show qp | grep RC; grep -ls 'probe[.]worker' /proc/*/cmdline"
)

Fault = tuple[str, str]
"""The command that makes it, and the one that mends it."""


def _shaping(nic: str, mbps: float) -> str:
    return f"{_QUEUE} replace dev {nic} root handle 1: tbf rate {mbps}mbit burst 16kb limit 16mb"


def black_hole(nic: str) -> Fault:
    return f"{_PORT} {nic} nomaster", f"{_PORT} {nic} master rail{nic[-1]}"


def small_mtu(nic: str) -> Fault:
    return f"{_PORT} {nic} mtu 1500", f"{_PORT} {nic} mtu 4200"


def on_rail(nic: str, rail: int) -> Fault:
    return f"{_PORT} {nic} master rail{rail}", f"{_PORT} {nic} master rail{nic[-1]}"


def shaped(nic: str, mbps: float) -> Fault:
    return _shaping(nic, mbps), _shaping(nic, MBPS)


def loss_towards(nic: str, percent: int) -> Fault:
    lossy = f"{_QUEUE} add dev {nic} parent 1:1 netem loss {percent}% limit 10000"
    return lossy, f"{_QUEUE} del dev {nic} root; {_shaping(nic, MBPS)}"


def drops_class(nic: str, traffic_class: int) -> Fault:
    match = f"parent ffff: protocol ip u32 match ip dsfield {traffic_class} 0xfc action drop"
    dropping = f"{_QUEUE} add dev {nic} ingress && tc -netns switch filter add dev {nic} {match}"
    return dropping, f"{_QUEUE} del dev {nic} ingress"


def _machine(root: Path, nics: Sequence[str]) -> None:
    """A GPU for each rail. The ports' counters are the real ones."""
    tree = Tree(root)
    tree.nvidia_driver()
    for index, nic in enumerate(nics):
        bus = 0x10 * (index + 1)
        gpu_port, nic_port = tree.switch(bus, 2)
        tree.gpu(gpu_port, gpu_address(index))
        tree.nic(nic_port, f"0000:{bus + 4:02x}:00.0", nic, gbps=MBPS / 1000, link_layer="Ethernet")
        counters = f"class/infiniband/{nic}/ports/1/hw_counters"
        (tree.sys / counters).symlink_to(f"/sys/{counters}")


class GuestFabric(ExitStack):
    """With the real operator on the host. Its nodes are node-0 and up."""

    def __init__(self, folder: Path, nodes: int, rails: int) -> None:
        super().__init__()
        self._folder, self._rails = folder, rails
        self._nics = {f"node-{n}": [f"n{n}r{r}" for r in range(rails)] for n in range(nodes)}
        self._agents: list[Path] = []

    def start(self) -> None:
        libraries()
        self.plane = plane = self.enter_context(ControlPlane(self._folder / "plane", controllers=""))
        plane.install_crd()
        way_out = f"user,id=api,restrict=on,guestfwd=tcp:{_API}:443-cmd:busybox nc 127.0.0.1 {plane.port}"
        network = ["-netdev", way_out, "-device", "virtio-net-pci,netdev=api,romfile="]
        (shared := self._folder / "guest").mkdir()
        self.guest = self.enter_context(Guest(shared, memory_mib=3072, cpus=2, devices=network))
        self.guest.run(self._cabling(), check=True)
        self._start_agents(shared)
        rights = plane.write_kubeconfig("operator", {"token": operator_process.grant_rights(plane)})
        self.enter_context(
            operator_process.OperatorProcess(rights, self._folder / "operator.log")
        ).await_idle()
        wait_for(self._all_pass, "every agent's report", timeout=400, interval=1)

    def _cabling(self) -> str:
        lines = [_SWITCH, *(f"ip -netns switch link add rail{r} up type bridge" for r in range(self._rails))]
        for host, nics in enumerate(self._nics.values(), 1):
            for rail, nic in enumerate(nics):
                lines += [_CABLE.format(nic=nic, rail=rail, host=host), _shaping(nic, MBPS)]
        return "\n".join(lines)

    def _start_agents(self, shared: Path) -> None:
        user = {"token": agent_process.grant_rights(self.plane)}
        config = json.loads(self.plane.write_kubeconfig("agents", user, f"https://{_API}").read_text())
        config["clusters"][0]["cluster"]["tls-server-name"] = "127.0.0.1"
        (kubeconfig := shared / "kubeconfig").write_text(json.dumps(config))
        for node, nics in self._nics.items():
            self.plane.add_node(node, {"rack": "r9"})
            _machine(self._folder / "machines" / node / "root", nics)
            standins = StandIns(self._folder / "machines" / node / "gpus", verbs="shim")
            standins.set(gpus=map(gpu_address, range(self._rails)))
        # The guest reads its own memory many times faster than the shared folder.
        subprocess.run(["tar", "cf", shared / "machines.tar", "-C", self._folder, "machines"], check=True)
        self.guest.run(["tar", "xf", shared / "machines.tar", "-C", "/run"], check=True)
        for node in self._nics:
            env = standins.env | {"KUBECONFIG": str(kubeconfig), "STANDIN_DIR": f"/run/machines/{node}/gpus"}
            # The guest has little CPU, so its agents do no more than a check needs.
            flags = (
                f"--root=/run/machines/{node}/root",
                "--no-bandwidth",
                "--timeout=3m",
                "--look-interval=5m",
            )
            self._agents.append(self.guest.start([*GPURDMA, "agent", f"--node-name={node}", *flags], env=env))

    def _all_pass(self) -> bool:
        assert not [job for job in self._agents if job.with_suffix(".code").exists()], self.logs()
        reports = self.plane.request("GET", REPORTS)["items"]
        return [report.get("status", {}).get("path") for report in reports] == ["dmabuf"] * len(self._nics)

    def logs(self) -> str:
        logs = [*(job.with_suffix(".err") for job in self._agents), self._folder / "operator.log"]
        return "\n".join(log.read_text()[-3000:] for log in logs if log.exists())

    @contextmanager
    def broken(self, *faults: Fault) -> Iterator[None]:
        self.guest.run(" && ".join(make for make, _ in faults), check=True)
        try:
            yield
        finally:
            self.guest.run("; ".join(mend for _, mend in faults) + "; ip neigh flush all", check=True)

    def check(self, *flags: str) -> tuple[int, Any]:
        """The command's exit code and the check's status. Nothing may be left in the guest afterwards."""
        done = gpurdma("check", "-l", "rack=r9", "--timeout=15m", "-o", "json", *flags, env=self.plane.env)
        assert done.stdout, done.stderr
        made = json.loads(done.stdout)
        print(gpurdma("check", "--show", made["metadata"]["name"], env=self.plane.env).stdout)
        wait_for(lambda: not self.guest.run(_LEFTOVERS).stdout, "the guest to hold nothing", interval=1)
        return done.returncode, made["status"]


def blame(status: Any) -> list[tuple[str, list[str], list[str]]]:
    return sorted((finding["code"], finding["nodes"], finding["devices"]) for finding in status["findings"])
