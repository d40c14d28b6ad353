"""Several nodes in one guest: real agents on soft-RoCE rails, with a switch for each rail in which faults are made.

The NIC nNrR is node N's on rail R, and is cabled to the port of that name on the bridge railR. The agents' one way
out of the guest leads to the control plane. Their GPUs are stand-ins.
"""

import json
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from gpurdma.agent.settings import AgentSettings
from tests.lab import agent_process, operator_process
from tests.lab.api import CHECKS, NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.guest import Guest
from tests.lab.label_history import our_labels
from tests.lab.rig import GPURDMA, gpurdma
from tests.lab.standins import StandIns, libraries
from tests.lab.sysfs import Tree, gpu_address
from tests.lab.waiting import wait_for

MBPS = 10
"""Every port is shaped to this, since soft-RoCE's own rate wanders with the CPU."""

PATIENCE = 400
"""The seconds to wait for anything that the agents do, which a loaded machine makes many times slower."""
EVERY_NODE = ("-l", "rack=r9")

_UPTIME = AgentSettings.boot_wait - 60
"""An agent begins in the last minute of the wait after its node's boot. So it asks for a check, and drops soon count."""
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
# Nor does a cable reorder packets, as two CPUs would that both receive them. soft-RoCE counts that as loss.
_CABLE = """
ip link add e{nic} mtu 4200 type veth peer name {nic} mtu 4200 netns switch
ip address add 198.18.{rail}.{host}/24 dev e{nic}
ip link set e{nic} up
tc qdisc add dev e{nic} root pfifo limit 10000
echo 1 > /sys/class/net/e{nic}/queues/rx-0/rps_cpus
ip netns exec switch sh -c 'echo 1 > /sys/class/net/{nic}/queues/rx-0/rps_cpus'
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


def unplugged(nic: str) -> Fault:
    return f"{_PORT} {nic} down", f"{_PORT} {nic} up"


def small_mtu(nic: str) -> Fault:
    return f"{_PORT} {nic} mtu 1500", f"{_PORT} {nic} mtu 4200"


def on_rail(nic: str, rail: int) -> Fault:
    return f"{_PORT} {nic} master rail{rail}", f"{_PORT} {nic} master rail{nic[-1]}"


def on_another_fabric(nic: str) -> Fault:
    """Cable a NIC to a switch of its rail's second fabric, which nothing joins with the first."""
    return f"{_PORT} {nic} master apart{nic[-1]}", f"{_PORT} {nic} master rail{nic[-1]}"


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
    """A GPU for each rail. The ports' states, counters and network interfaces are the real ones."""
    tree = Tree(root)
    tree.nvidia_driver()
    tree.file("proc/uptime", f"{_UPTIME} 0")
    (tree.sys / "class/net").symlink_to("/sys/class/net")
    for index, nic in enumerate(nics):
        bus = 0x10 * (index + 1)
        gpu_port, nic_port = tree.switch(bus, 2)
        tree.gpu(gpu_port, gpu_address(index))
        tree.nic(nic_port, f"0000:{bus + 4:02x}:00.0", nic, gbps=MBPS / 1000, link_layer="Ethernet")
        for name in ("state", "hw_counters", "gid_attrs"):
            real = f"class/infiniband/{nic}/ports/1/{name}"
            (tree.sys / real).unlink(missing_ok=True)
            (tree.sys / real).symlink_to(f"/sys/{real}")


class GuestFabric(ExitStack):
    """With the real operator on the host. Its nodes are node-0 and up."""

    def __init__(self, folder: Path, nodes: int, rails: int) -> None:
        super().__init__()
        self._folder = folder
        self._rails = rails
        self.nics = {f"node-{n}": [f"n{n}r{r}" for r in range(rails)] for n in range(nodes)}
        self._agents: list[Path] = []
        self._operator: operator_process.OperatorProcess | None = None

    def boot(self) -> None:
        """Start the control plane and the guest, and lay the cables."""
        libraries()
        self.plane = plane = self.enter_context(ControlPlane(self._folder / "plane", controllers=""))
        plane.install_crd()
        way_out = f"user,id=api,restrict=on,guestfwd=tcp:{_API}:443-cmd:busybox nc 127.0.0.1 {plane.port}"
        network = ["-netdev", way_out, "-device", "virtio-net-pci,netdev=api,romfile="]
        (shared := self._folder / "guest").mkdir()
        self.guest = self.enter_context(Guest(shared, memory_mib=3072, cpus=2, devices=network))
        self.guest.run(self._cabling(), check=True)
        self._pack_machines()
        self._operator_rights = plane.write_kubeconfig(
            "operator", {"token": operator_process.grant_rights(plane)}
        )
        user = {"token": agent_process.grant_rights(plane)}
        config = json.loads(plane.write_kubeconfig("agents", user, f"https://{_API}").read_text())
        config["clusters"][0]["cluster"]["tls-server-name"] = "127.0.0.1"
        (shared / "kubeconfig").write_text(json.dumps(config))

    def _cabling(self) -> str:
        bridges = [f"{fabric}{rail}" for fabric in ("rail", "apart") for rail in range(self._rails)]
        lines = [_SWITCH, *(f"ip -netns switch link add {bridge} up type bridge" for bridge in bridges)]
        for host, nics in enumerate(self.nics.values(), 1):
            for rail, nic in enumerate(nics):
                lines += [_CABLE.format(nic=nic, rail=rail, host=host), _shaping(nic, MBPS)]
        return "\n".join(lines)

    def _pack_machines(self) -> None:
        """Put the nodes' files in an archive. The guest reads its own memory many times faster than the shared folder."""
        for node, nics in self.nics.items():
            _machine(self._folder / "machines" / node / "root", nics)
            standins = StandIns(self._folder / "machines" / node / "gpus", verbs="shim")
            standins.set(gpus=map(gpu_address, range(self._rails)))
        self._agent_env = standins.env | {"KUBECONFIG": str(self.guest.shared / "kubeconfig")}
        subprocess.run(
            ["tar", "cf", self.guest.shared / "machines.tar", "-C", self._folder, "machines"], check=True
        )

    def start_nodes(self, *flags: str) -> None:
        """Make the nodes anew, with idle GPUs and no past, and wait for their verdicts. No operator runs then.

        The agents get these flags. They time no rail by themselves, as soft-RoCE's loopback has no steady rate.
        """
        self._stop_operator()
        self._stop_agents()
        for kind in (CHECKS, REPORTS, NODES):
            self.plane.request("DELETE", kind)
        self.guest.run(["tar", "xf", self.guest.shared / "machines.tar", "-C", "/run"], check=True)
        for node in self.nics:
            self.plane.add_node(node, {"rack": "r9"})
            machine = f"/run/machines/{node}"
            agent = [*GPURDMA, "agent", f"--node-name={node}", f"--root={machine}/root", "--no-bandwidth"]
            command = f"echo $$ > {machine}/pid && exec {shlex.join([*agent, *flags])}"
            env = self._agent_env | {"STANDIN_DIR": f"{machine}/gpus"}
            self._agents.append(self.guest.start(command, env=env))
        wait_for(self._all_pass, "every agent's report", PATIENCE, interval=1)

    def _stop_agents(self) -> None:
        if self._agents:
            self.guest.run("kill $(cat /run/machines/*/pid) && rm -r /run/machines", check=True)
            wait_for(lambda: self._running_agents() == 0, "the agents to end", PATIENCE)

    def _running_agents(self) -> int:
        return sum(not job.with_suffix(".code").exists() for job in self._agents)

    def _all_pass(self) -> bool:
        if self._running_agents() < len(self.nics):
            raise RuntimeError(f"an agent has ended:\n{self.logs()}")
        paths = [report.get("status", {}).get("path") for report in self.reports().values()]
        return paths == ["dmabuf"] * len(self.nics)

    def start_operator(self, *flags: str) -> None:
        """Start an operator in place of the one that runs. It checks links by itself only with `--link-checks`."""
        self._stop_operator()
        log = self._folder / "operator.log"
        self._operator = self.enter_context(
            operator_process.OperatorProcess(self._operator_rights, log, *flags)
        )
        self._operator.await_idle(PATIENCE)

    def _stop_operator(self) -> None:
        if self._operator:
            self._operator.terminate()
            self._operator = None

    def occupy_gpus(self) -> None:
        """Give every GPU a job's process, and have the agents see that."""
        self.guest.run("for gpus in /run/machines/*/gpus; do printf 1 > $gpus/PROCESSES; done", check=True)
        done = self.gpurdma("reprobe", *EVERY_NODE, "--wait", f"--timeout={PATIENCE}s")
        spared = [report["status"].get("agent", {}).get("spared", []) for report in self.reports().values()]
        assert all(len(gpus) == self._rails for gpus in spared), done

    def free_gpus(self) -> None:
        self.guest.run("rm -f /run/machines/*/gpus/PROCESSES", check=True)

    def gpu_contexts(self) -> int:
        """Count the times that an agent has opened a GPU."""
        return self.guest.run("cat /run/machines/*/gpus/journal", check=True).stdout.count(" context ")

    def reports(self) -> dict[str, Any]:
        return {report["metadata"]["name"]: report for report in self.plane.request("GET", REPORTS)["items"]}

    def labels(self, node: str) -> dict[str, str]:
        return our_labels(self.plane.get(f"{NODES}/{node}"))

    def have_all_rails_passed(self) -> bool:
        """Tell whether every rail has passed with another node."""
        baselines = [report["status"]["baseline"] for report in self.reports().values()]
        return all("lastPassed" in rail for baseline in baselines for rail in baseline["rails"])

    def flows(self, not_into: str | None = None) -> list[str]:
        """Give a job's flows round every rail, each from a node to the next, but for the one into this NIC."""
        rails = zip(*self.nics.values(), strict=True)
        links = [link for rail in rails for link in pairwise([*rail, rail[0]])]
        return [f"{source}:{target}" for source, target in links if target != not_into]

    def await_rest(self) -> dict[str, Any]:
        """Wait until no agent asks for a check and none runs, and give the reports."""

        def at_rest() -> dict[str, Any]:
            reports = self.reports()
            for node, report in reports.items():
                assert "checkRequest" not in report["status"], f"{node} asks for a check"
                assert "check" not in report.get("spec", {}), f"{node} has a task"
            for check in self.plane.get(CHECKS)["items"]:
                assert "completionTime" in check.get("status", {}), check
            return reports

        return wait_for(at_rest, "the checks to end", PATIENCE, interval=0.5)

    def logs(self) -> str:
        logs = [*(job.with_suffix(".err") for job in self._agents), self._folder / "operator.log"]
        return "\n".join(log.read_text() for log in logs if log.exists())

    def gpurdma(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return gpurdma(*arguments, env=self.plane.env)

    @contextmanager
    def broken(self, *faults: Fault) -> Iterator[None]:
        self.guest.run(" && ".join(make for make, _ in faults), check=True)
        try:
            yield
        finally:
            self.guest.run("; ".join(mend for _, mend in faults) + "; ip neigh flush all", check=True)

    def check(self, *flags: str) -> tuple[int, Any]:
        """The command's exit code and the check's status. Nothing may be left in the guest afterwards."""
        done = self.gpurdma("check", *EVERY_NODE, "--timeout=15m", "-o", "json", *flags)
        assert done.stdout, done.stderr
        made = json.loads(done.stdout)
        print(self.gpurdma("check", "--show", made["metadata"]["name"]).stdout)
        wait_for(lambda: not self.guest.run(_LEFTOVERS).stdout, "the guest to hold nothing", interval=1)
        return done.returncode, made["status"]


def blame(status: Any) -> list[tuple[str, list[str], list[str]]]:
    return sorted((finding["code"], finding["nodes"], finding["devices"]) for finding in status["findings"])


def marks(reports: Mapping[str, Any]) -> dict[str, tuple[str, list[str], bool]]:
    """Give each marked node's cause and NICs, and whether an automatic check has left the mark."""
    found = {node: report.get("spec", {}).get("failedCheck") for node, report in reports.items()}
    return {
        node: (mark["code"], mark["devices"], "automatic" in mark) for node, mark in found.items() if mark
    }
