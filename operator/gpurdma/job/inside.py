"""The look inside a container: the command that runs inside.sh there, and what its output means."""

import re
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files

from gpurdma.job.container import Inside, Variable, VerbsDevice
from gpurdma.job.environment import NCCL_CONF, Environment
from gpurdma.job.settings import VARIABLES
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
    # An empty argument could be lost on the way.
    return ["sh", "-c", script, "gpurdma", shown or " ", " ".join(environment.private) or " ", conf or " "]


def _device(text: str) -> VerbsDevice:
    """Read the script's line for one device file."""
    file, opens, pci, parent, name = text.split(" ", 4)
    return VerbsDevice(
        file=file,
        opens=opens == "yes",
        name=name,
        pci=pci if _PCI.fullmatch(pci) else "",
        physical_function=parent if _PCI.fullmatch(parent) else "",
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
