"""One port of an RDMA device: its state, its error counters and its network interface."""

from ipaddress import IPv4Network
from socket import ntohl

from gpurdma.host.files import entries, read, read_error, read_int, read_number
from gpurdma.model.observations import Nic

_INTERFACE_UP = 0x1
_LARGEST_COUNT = 2**53 - 1
"""A driver's counters have 64 bits. The API server refuses 2**63, and many readers of JSON are exact only to this."""
_ERROR_COUNTERS = {
    "counters": (
        *("symbol_error", "link_downed", "link_error_recovery", "local_link_integrity_errors"),
        *("port_rcv_errors", "port_xmit_discards"),
    ),
    "hw_counters": ("local_ack_timeout_err", "packet_seq_err", "rx_icrc_encapsulated", "rx_drops"),
}


def subnets(root: str) -> dict[str, str]:
    """The IPv4 subnet that each interface is directly on."""
    found: dict[str, str] = {}
    for line in (read(f"{root}/proc/net/route") or "").split("\n")[1:]:
        try:
            interface, destination, gateway, *_, mask, _, _, _ = line.split()
            address, length = ntohl(int(destination, 16)), int(mask, 16).bit_count()
            if length and not int(gateway, 16):
                found.setdefault(interface, str(IPv4Network((address, length))))
        except (ValueError, OverflowError):
            continue
    return found


def _answers_any_arp(root: str, interface: str) -> bool | None:
    settings = [
        read_int(f"{root}/proc/sys/net/ipv4/conf/{scope}/{name}")
        for scope in ("all", interface)
        for name in ("arp_ignore", "arp_filter")
    ]
    return None if None in settings else not any(settings)


def _error_counters(port: str) -> dict[str, int]:
    counts = {
        name: read_int(f"{port}/{folder}/{name}")
        for folder, names in _ERROR_COUNTERS.items()
        for name in entries(f"{port}/{folder}")
        if name in names
    }
    return {name: min(count, _LARGEST_COUNT) for name, count in counts.items() if count}


def _state(port: str) -> dict[str, object]:
    """The driver asks the firmware for these two, so a crashed NIC still has the files and fails the read."""
    state, rate = read(f"{port}/state"), read_number(f"{port}/rate")
    if state is None:
        return {"port_error": read_error(f"{port}/state")}
    active = "ACTIVE" in state
    if active and rate is None and (error := read_error(f"{port}/rate")) not in (None, "ENOENT", "EINVAL"):
        return {"port_error": error}
    return {"active": active, "gbps": int(rate) if rate and rate.is_integer() else rate}


def describe_port(root: str, nic: Nic, port: str, card: str | None, subnet_of: dict[str, str]) -> Nic:
    """`port` and `card` are the folders of the port and of its PCI function."""
    nic = nic.but(
        **_state(port), link_layer=read(f"{port}/link_layer"), error_counters=_error_counters(port) or None
    )
    if nic.link_layer != "Ethernet":
        return nic
    own = entries(f"{card}/net") if card else []
    named = read(f"{port}/gid_attrs/ndevs/0")
    flags = [read_int(f"{card}/net/{name}/flags") for name in ([named] if named in own else own)]
    if nic.active is False and flags and all(f is not None and not f & _INTERFACE_UP for f in flags):
        return nic.but(admin_down=True)
    if interface := next((name for name in (named, *own) if name in subnet_of), None):
        return nic.but(subnet=subnet_of[interface], answers_any_arp=_answers_any_arp(root, interface))
    return nic
