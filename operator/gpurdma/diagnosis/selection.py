"""Which devices `--gpu` and `--nic` choose."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from gpurdma.model.observations import Gpu, Nic


def spellings(address: str | None) -> list[str]:
    """Write a PCI address as sysfs, lspci and nvidia-smi do."""
    if not address:
        return []
    return [address, address.removeprefix("0000:"), address.zfill(16)]


def gpu_names(gpu: Gpu, index: int) -> list[str]:
    """List all that a user may call a GPU."""
    return [*spellings(gpu.pci), str(index)]


def nic_names(nic: Nic) -> list[str]:
    """List all that a user may call a NIC."""
    with_port = nic.name if ":" in nic.name else f"{nic.name}:1"
    return [nic.name, with_port, *spellings(nic.pci)]


def split(patterns: Sequence[str]) -> list[str]:
    """Split the values of a flag at their commas."""
    return [part.strip() for pattern in patterns for part in pattern.split(",") if part.strip()]


def matches(pattern: str, names: Sequence[str]) -> bool:
    """Say whether a glob matches one of these names, in any case."""
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names)


def chosen(patterns: Sequence[str], names: Sequence[str]) -> bool:
    """Say whether a device with these names is chosen.

    Patterns are names, addresses or globs. One that starts with ^ leaves its matches out.
    """
    parts = split(patterns)
    wanted = [part for part in parts if not part.startswith("^")]
    if any(matches(part[1:], names) for part in parts if part.startswith("^")):
        return False
    return not wanted or any(matches(part, names) for part in wanted)
