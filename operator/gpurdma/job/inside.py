"""The look inside a container: the command that runs inside.sh there, and what its output means."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files

from gpurdma.job.container import Inside, Variable, VerbsDevice
from gpurdma.job.environment import NCCL_CONF, Environment
from gpurdma.job.settings import VARIABLES
from gpurdma.model.text import natural

_IPC_LOCK, _SYS_RESOURCE = 14, 24
_ALL_USERS = "4294967295"
_PCI = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass(frozen=True)
class Look:
    """What the script found."""

    inside: Inside
    variables: dict[str, Variable]


def command(environment: Environment) -> list[str]:
    """The script travels in the request's URL, so it goes without its comments and indentation."""
    lines = map(str.strip, files(__package__).joinpath("inside.sh").read_text().splitlines())
    script = "\n".join(line for line in lines if line and not line.startswith("#"))
    shown = " ".join(name for name in VARIABLES if name not in environment.private)
    conf = NCCL_CONF if environment.may_read_conf else ""
    # An empty argument could be lost on the way.
    return ["sh", "-c", script, "gpurdma", shown or " ", " ".join(environment.private) or " ", conf or " "]


def _device(text: str) -> VerbsDevice:
    file, opens, pci, parent, name = text.split(" ", 4)
    pci, parent = (address if _PCI.fullmatch(address) else "" for address in (pci, parent))
    return VerbsDevice(file, opens == "yes", name, pci, parent)


def _limits(text: str) -> tuple[float, float]:
    soft, hard = (math.inf if limit == "unlimited" else float(limit) for limit in text.split())
    return soft, hard


def read_look(output: str, environment: Environment) -> Look:
    """Raises ValueError unless the output is the script's, and whole."""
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
    inside = Inside(
        devices=tuple(sorted(map(_device, facts["device"]), key=lambda device: natural(device.name))),
        gpus=frozenset(facts["gpu"]),
        root=facts["user"] == ["0"],
        ipc_lock=bool(capabilities >> _IPC_LOCK & 1),
        sys_resource=bool(capabilities >> _SYS_RESOURCE & 1),
        memlock=_limits(facts["memlock"][0]) if facts["memlock"] else None,
        has_libibverbs=bool(facts["libibverbs"]),
        providers=frozenset(
            re.split(r"-rdmav|\.so", name.removeprefix("lib"))[0] for name in facts["provider"]
        ),
    )
    values = settings("variable") | dict.fromkeys(settings("private"))
    return Look(inside, environment.from_inside(values, settings("conf")))
