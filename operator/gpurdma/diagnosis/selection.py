"""Which devices `--gpu` and `--nic` choose."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from gpurdma.model.observations import Gpu, Nic


def spellings(address: str | None) -> list[str]:
    """As sysfs, lspci and nvidia-smi write a PCI address."""
    return [address, address.removeprefix("0000:"), address.zfill(16)] if address else []


def gpu_names(gpu: Gpu, index: int) -> list[str]:
    return [*spellings(gpu.pci), str(index)]


def nic_names(nic: Nic) -> list[str]:
    return [nic.name, nic.name if ":" in nic.name else f"{nic.name}:1", *spellings(nic.pci)]


def split(patterns: Sequence[str]) -> list[str]:
    return [part.strip() for pattern in patterns for part in pattern.split(",") if part.strip()]


def matches(pattern: str, names: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names)


def chosen(patterns: Sequence[str], names: Sequence[str]) -> bool:
    """Patterns are names, addresses or globs. One that starts with ^ leaves its matches out."""
    parts = split(patterns)
    wanted = [part for part in parts if not part.startswith("^")]
    if any(matches(part[1:], names) for part in parts if part.startswith("^")):
        return False
    return not wanted or any(matches(part, names) for part in wanted)
