"""What the commands that look at this machine share."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gpurdma.cli.output import fail
from gpurdma.diagnosis import selection
from gpurdma.host.scanning import NoSysfs
from gpurdma.model.resource import Capability, Status


def _check_patterns(kind: str, patterns: Sequence[str], devices: list[list[str]]) -> None:
    """End the command for a pattern that finds no device. A slip of the hand must not pass for a verdict."""
    has = ", ".join(names[0] for names in devices) or "none"
    for pattern in selection.split(patterns):
        if not pattern.startswith("^") and not any(selection.matches(pattern, names) for names in devices):
            fail(f"--{kind.lower()} {pattern} matches no {kind}; this machine has {has}")
    if devices and not any(selection.chosen(patterns, names) for names in devices):
        fail(f"--{kind.lower()} leaves out every {kind}; this machine has {has}")


def look(scan: Callable[[Path], Status], root: Path, gpus: Sequence[str], nics: Sequence[str]) -> Status:
    """Scan the machine, and make sure that --gpu and --nic name devices which it has."""
    try:
        seen = scan(root)
    except NoSysfs as error:
        fail(str(error))
    _check_patterns(
        "GPU", gpus, [selection.gpu_names(gpu, index) for index, gpu in enumerate(seen.known_gpus)]
    )
    _check_patterns("NIC", nics, [selection.nic_names(nic) for nic in seen.known_nics])
    return seen


def as_report(status: Status) -> Capability:
    """Make a report under this machine's name."""
    return Capability(metadata={"name": os.uname().nodename.lower()}, status=status)
