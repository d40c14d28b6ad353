"""The look inside a container: the command that runs inside.sh there, and what its output means."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from ipaddress import IPv6Address, ip_address

from gpurdma.job.container import Gid, Inside, Variable, VerbsDevice
from gpurdma.job.environment import NCCL_CONF, Environment
from gpurdma.job.settings import MAPPED_FILES, VARIABLES
from gpurdma.model.text import natural

_IPC_LOCK = 14
_SYS_RESOURCE = 24
_ALL_USERS = "4294967295"
_PCI = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass(frozen=True)
class Look:
    """What the script found."""

    inside: Inside
    variables: dict[str, Variable]


def command(environment: Environment) -> list[str]:
    """Make the command that runs the script. It travels in the request's URL, so comments and indentation go."""
    lines = map(str.strip, files(__package__).joinpath("inside.sh").read_text().splitlines())
    script = "\n".join(line for line in lines if line and not line.startswith("#"))
    shown = " ".join(name for name in VARIABLES if name not in environment.private)
    conf = NCCL_CONF if environment.may_read_conf else ""
    arguments = [shown, " ".join(environment.private), conf, " ".join(MAPPED_FILES)]
    # An empty argument could be lost on the way.
    return ["sh", "-c", script, "gpurdma", *(argument or " " for argument in arguments)]


def _as_gid(address: str) -> IPv6Address:
    """Read an address as /proc/net writes it, and give it the form that it has in a GID."""
    return IPv6Address(f"::ffff:{address}" if "." in address else int(address, 16))


def _far_end(written: str) -> str:
    """Read an address from a table of TCP connections, which has each four bytes in reverse on amd64 and arm64."""
    raw = bytes.fromhex(written)
    address = ip_address(b"".join(raw[start : start + 4][::-1] for start in range(0, len(raw), 4)))
    return str(address.ipv4_mapped or address) if isinstance(address, IPv6Address) else str(address)


def _own_gids(facts: Mapping[str, list[str]]) -> dict[str, list[Gid]]:
    """Find the GIDs of each RoCE device that the container can connect from, which are those of its own network.

    An interface's name is not enough to tell, since the pod's eth0 is not the node's. It has to do for a link-local
    GID, which an interface has even where it has no such address.
    """
    if not facts["interface"]:
        return {}
    addresses = set(map(_as_gid, facts["address"]))
    own: dict[str, list[Gid]] = {device: [] for device in facts["roce"]}
    for text in facts["gid"]:
        device, index, address, interface, kind = text.split(" ", 4)
        gid = Gid(int(index), address, kind)
        has_address = gid.is_link_local or IPv6Address(address) in addresses
        if device in own and has_address and interface in facts["interface"]:
            own[device].append(gid)
    return own


def _device(text: str, gids: Mapping[str, list[Gid]]) -> VerbsDevice:
    """Read the script's line for one device file."""
    file, opens, pci, parent, name = text.split(" ", 4)
    return VerbsDevice(
        file=file,
        opens=opens == "yes",
        name=name,
        pci=pci if _PCI.fullmatch(pci) else "",
        physical_function=parent if _PCI.fullmatch(parent) else "",
        gids=tuple(sorted(gids[name], key=lambda gid: gid.index)) if name in gids else None,
    )


def _limits(text: str) -> tuple[float, float]:
    """Read the soft and the hard limit."""
    soft, hard = text.replace("unlimited", "inf").split()
    return float(soft), float(hard)


def read_look(output: str, environment: Environment) -> Look:
    """Read the script's output. Raises ValueError unless it is the script's, and whole."""
    if not output.endswith("end\0"):
        raise ValueError("the output is cut short")
    facts = defaultdict(list)
    for fact in output.split("\0"):
        kind, _, text = fact.partition(" ")
        facts[kind].append(text)

    def settings(kind: str) -> dict[str, str]:
        pairs = (text.partition(" ") for text in facts[kind])
        return {name: value for name, _, value in pairs if name in VARIABLES}

    host_users = facts["users"] in ([], [_ALL_USERS])
    capabilities = int(facts["capabilities"][0], 16) if facts["capabilities"] and host_users else 0
    gids = _own_gids(facts)
    devices = [_device(text, gids) for text in facts["device"]]
    inside = Inside(
        devices=tuple(sorted(devices, key=lambda device: natural(device.name))),
        gpus=frozenset(facts["gpu"]),
        root=facts["user"] == ["0"],
        ipc_lock=bool(capabilities >> _IPC_LOCK & 1),
        sys_resource=bool(capabilities >> _SYS_RESOURCE & 1),
        memlock=_limits(facts["memlock"][0]) if facts["memlock"] else None,
        has_libibverbs=bool(facts["libibverbs"]),
        providers=frozenset(
            re.split(r"-rdmav|\.so", name.removeprefix("lib"))[0] for name in facts["provider"]
        ),
        mapped=frozenset(facts["mapped"]),
        installed=frozenset(facts["installed"]),
        connected_to=frozenset(map(_far_end, facts["connection"])),
    )
    values = settings("variable") | dict.fromkeys(settings("private"))
    return Look(inside, environment.from_inside(values, settings("conf")))
