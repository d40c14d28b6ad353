"""One port of an RDMA device: its state, its error counters and its network interface."""

import re
from ipaddress import IPv4Network
from socket import ntohl

from gpurdma.host.files import entries, read, read_error, read_int, read_number
from gpurdma.model.observations import Nic

_INTERFACE_UP = 0x1
_LARGEST_COUNT = 2**53 - 1
"""A driver's counters have 64 bits. The API server refuses 2**63, and many readers of JSON are exact only to this."""
_ERROR_COUNTERS = {
    "counters": (
        "symbol_error",
        "link_downed",
        "link_error_recovery",
        "local_link_integrity_errors",
        "port_rcv_errors",
        "port_xmit_discards",
    ),
    "hw_counters": ("local_ack_timeout_err", "packet_seq_err", "rx_icrc_encapsulated", "rx_drops"),
}


def subnets(root: str) -> dict[str, str]:
    """Find the IPv4 subnet that each interface is directly on."""
    found: dict[str, str] = {}
    for line in (read(f"{root}/proc/net/route") or "").split("\n")[1:]:
        try:
            interface, destination, gateway, *_, mask, _, _, _ = line.split()
            address = ntohl(int(destination, 16))
            length = int(mask, 16).bit_count()
            if length and not int(gateway, 16):
                found.setdefault(interface, str(IPv4Network((address, length))))
        except (ValueError, OverflowError):
            continue
    return found


def _answers_any_arp(root: str, interface: str) -> bool | None:
    """Say whether an interface answers ARP for the addresses of others too, where that can be read."""
    settings = [
        read_int(f"{root}/proc/sys/net/ipv4/conf/{scope}/{name}")
        for scope in ("all", interface)
        for name in ("arp_ignore", "arp_filter")
    ]
    return None if None in settings else not any(settings)


def _error_counters(port: str) -> dict[str, int]:
    """Read those of a port's error counters that are not zero."""
    counts = {
        name: read_int(f"{port}/{folder}/{name}")
        for folder, names in _ERROR_COUNTERS.items()
        for name in entries(f"{port}/{folder}")
        if name in names
    }
    return {name: min(count, _LARGEST_COUNT) for name, count in counts.items() if count}


def _state(port: str) -> dict[str, object]:
    """Read a port's state and its rate, as fields of a NIC.

    The driver asks the firmware for these two, so a crashed NIC still has the files and fails the read.
    """
    state = read(f"{port}/state")
    rate = read_number(f"{port}/rate")
    if state is None:
        return {"port_error": read_error(f"{port}/state")}
    active = "ACTIVE" in state
    if active and rate is None:
        error = read_error(f"{port}/rate")
        if error not in (None, "ENOENT", "EINVAL"):
            return {"port_error": error}
    return {"active": active, "gbps": int(rate) if rate and rate.is_integer() else rate}


def _forced_traffic_class(port: str) -> int | None:
    """Read the traffic class that NVIDIA's own driver can be told to give every packet of a port."""
    device, _, number = port.rpartition("/ports/")
    setting = re.match(r"Global tclass=(\d{1,3})\b", read(f"{device}/tc/{number}/traffic_class") or "")
    return int(setting[1]) if setting else None


def _on_infiniband(nic: Nic, port: str) -> Nic:
    """Add what a subnet manager has done to a port. Until one makes it active, its prefix is the default."""
    if nic.active:
        gid = read(f"{port}/gids/0") or ""
        return nic.but(subnet_prefix=":".join(gid.split(":")[:4]) or None)
    has_trained = (read(f"{port}/state") or "").endswith(("INIT", "ARMED"))
    return nic.but(awaits_subnet_manager=has_trained or None)


def _is_switched_off(function: str | None, interfaces: list[str]) -> bool:
    """Say whether a port has network interfaces, and each is known to be administratively down."""
    all_flags = [read_int(f"{function}/net/{name}/flags") for name in interfaces]
    return bool(all_flags) and all(flags is not None and not flags & _INTERFACE_UP for flags in all_flags)


def describe_port(root: str, nic: Nic, port: str, function: str | None, subnet_of: dict[str, str]) -> Nic:
    """Add to a NIC what sysfs says of its port. `port` and `function` are the folders of that and of its PCI function."""
    nic = nic.but(
        **_state(port),
        link_layer=read(f"{port}/link_layer"),
        forced_traffic_class=_forced_traffic_class(port),
        error_counters=_error_counters(port) or None,
    )
    if nic.link_layer == "InfiniBand":
        return _on_infiniband(nic, port)
    if nic.link_layer != "Ethernet":
        return nic
    of_function = entries(f"{function}/net") if function else []
    of_first_gid = read(f"{port}/gid_attrs/ndevs/0")
    of_port = [name for name in of_function if name == of_first_gid] or of_function
    if nic.active is False and _is_switched_off(function, of_port):
        return nic.but(admin_down=True, interface=of_port[0])
    for interface in (of_first_gid, *of_function):
        if interface and interface in subnet_of:
            return nic.but(subnet=subnet_of[interface], answers_any_arp=_answers_any_arp(root, interface))
    return nic
