"""Two more soft-RoCE devices in a guest, cabled to a switch whose ports can be shaped.

A loopback never reaches a queueing discipline, so a known rate needs two devices. rxe sends and receives only in the
first network namespace: the NICs' interfaces stay there, and the switch is a bridge in another.
"""

from tests.lab.guest import Guest

DEVICES = ("left", "right")

_SWITCH = """
set -e
modprobe -a veth bridge sch_tbf
# Both addresses are local. Take packets that come from one, and let only its owner answer ARP.
cd /proc/sys/net/ipv4/conf/default
echo 1 > accept_local; echo 0 > rp_filter; echo 1 > arp_ignore; echo 2 > arp_announce
ip netns add switch
ip -netns switch link add backplane up type bridge
"""
_CABLE = """
ip link add {name}0 mtu 4200 type veth peer name {name} mtu 4200 netns switch
ip address add 198.18.0.{host}/24 dev {name}0
ip link set {name}0 up
ip -netns switch link set {name} master backplane up
rdma link add {name} type rxe netdev {name}0
"""


def cable(guest: Guest) -> None:
    cables = (_CABLE.format(name=name, host=host) for host, name in enumerate(DEVICES, 1))
    guest.run(_SWITCH + "".join(cables), check=True)


def shape(guest: Guest, mbps: int) -> None:
    """Both ways. The rate counts every header, and the queue is long enough to drop nothing."""
    discipline = f"tbf rate {mbps}mbit burst 32kb limit 32mb"
    for name in DEVICES:
        guest.run(f"tc -netns switch qdisc replace dev {name} root {discipline}", check=True)
