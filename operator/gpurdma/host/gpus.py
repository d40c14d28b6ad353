"""Tells GPUs from the other things that their vendors make."""

import re
from collections.abc import Iterable

from gpurdma.host.files import entries, read
from gpurdma.host.pci import ADDRESS, Function
from gpurdma.model.observations import Gpu

_VENDORS = {0x10DE: "nvidia", 0x1002: "amd"}
_KERNEL_DRIVERS = {"nvidia": "nvidia", "amd": "amdgpu"}
_GPU_CLASSES = {0x0300, 0x0302, 0x0380, 0x1200}
_CONSOLE_ADAPTERS = {"1002:515e", "1002:4752", "1002:5159"}  # ES1000, Rage XL, Radeon 7000


def _vendor(function: Function) -> str | None:
    if function.vendor not in _VENDORS or function.device_class not in _GPU_CLASSES:
        return None
    if function.device_id in _CONSOLE_ADAPTERS or function.driver == "radeon":
        return None
    return _VENDORS[function.vendor] if function.physical == function.address else None


def _given_away(function: Function) -> bool:
    return "vfio" in (function.driver or "") or function.driver == "pci-stub"


def _driver_facts(root: str, vendor: str) -> dict[str, str | None]:
    version = read(f"{root}/sys/module/{_KERNEL_DRIVERS[vendor]}/version")
    banner = read(f"{root}/proc/driver/nvidia/version") if vendor == "nvidia" else None
    if not banner:
        return {"driver": version}
    first_line = banner.partition("\n")[0]
    number = re.search(r"\s(\d+\.\d+(?:\.\d+)?)\b", first_line)
    return {
        "driver": number[1] if number else version,
        "kernel_module": "open" if "Open Kernel Module" in first_line else "proprietary",
    }


def find_gpus(
    root: str, functions: dict[str, Function], elsewhere: Iterable[str]
) -> tuple[list[Gpu], list[str]]:
    """The node's GPUs, and the addresses of those given to virtual machines.

    `elsewhere` holds NVIDIA GPUs that only the driver knows of, as in a sandbox with no PCI tree.
    """
    facts = {vendor: _driver_facts(root, vendor) for vendor in _KERNEL_DRIVERS}
    gpus, given_away = [], []
    for function in functions.values():
        if not (vendor := _vendor(function)):
            continue
        if _given_away(function):
            given_away.append(function.address)
            continue
        gpu = Gpu(
            pci=function.address,
            vendor=vendor,
            bound_to=None if function.driver == _KERNEL_DRIVERS[vendor] else function.driver or "none",
            numa=function.numa,
            bar1_mib=function.largest_bar_mib(),
            degraded_link=function.degraded_link(slows_when_idle=True),
        )
        gpus.append(gpu.but(**facts[vendor]))
    if not gpus:
        listed = filter(ADDRESS.fullmatch, entries(f"{root}/proc/driver/nvidia/gpus"))
        addresses = sorted({*listed, *elsewhere} - set(given_away))
        gpus = [Gpu(pci=address, vendor="nvidia").but(**facts["nvidia"]) for address in addresses]
    return gpus, given_away
