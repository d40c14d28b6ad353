"""Tells GPUs from the other things that their vendors make."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpurdma.host.files import entries, read
from gpurdma.host.pci import ADDRESS, Function, Functions
from gpurdma.model.observations import Gpu
from gpurdma.model.vendors import NVIDIA, VENDORS, Vendor

_BY_ID = {vendor.pci_id: vendor for vendor in VENDORS.values()}
_BY_DRIVER = {driver: vendor for vendor in VENDORS.values() for driver in vendor.kernel_drivers}
_CONSOLE_ADAPTERS = {"1002:515e", "1002:4752", "1002:5159"}  # ES1000, Rage XL, Radeon 7000
_DISPLAY_CLASSES = (0x0300, 0x0380)
_INTERNAL_BRIDGE = "0000:00:08"
"""Where a desktop CPU of AMD has the bridge to its own devices."""


@dataclass
class FoundGpus:
    """The node's GPUs, and the addresses of functions that are kept out of that list."""

    gpus: list[Gpu] = field(default_factory=list)
    given_away: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def _vendor(function: Function) -> Vendor | None:
    """Find the vendor of a function that is a GPU. Where sysfs withholds the vendor or the class, the driver tells."""
    vendor = _BY_DRIVER.get(function.driver or "") if function.vendor is None else _BY_ID.get(function.vendor)
    if not vendor or (vendor.integrated_on_root_bus and function.address.startswith("0000:00:")):
        return None
    if function.device_class is None:
        is_gpu = function.driver in vendor.kernel_drivers
    else:
        is_gpu = function.device_class in vendor.pci_classes
    if not is_gpu or function.device_id in _CONSOLE_ADAPTERS or function.driver == "radeon":
        return None
    return None if function.is_virtual else vendor


def _is_cpus_graphics(function: Function, vendor: Vendor, functions: Functions) -> bool:
    """Say whether a GPU is a CPU's own graphics.

    That lies behind the CPU's internal bridge, or is one device with the CPU's own functions, such as its USB.
    """
    if vendor.cpu_pci_id is None or function.device_class not in _DISPLAY_CLASSES:
        return False
    bridges = [address for address in function.bridges if address.startswith(_INTERNAL_BRIDGE)]
    beside = [f"{function.slot}.{number}" for number in range(8)]
    return any(functions[at].vendor == vendor.cpu_pci_id for at in bridges + beside if at in functions)


def _may_be_gpu(function: Function) -> bool:
    """Say whether a function has no driver to tell what it is, and what can be read does not rule a GPU out."""
    if function.vendor is None:
        return function.device_class in (None, *NVIDIA.pci_classes) and not function.driver
    vendor = _BY_ID.get(function.vendor)
    return bool(vendor and vendor.runtime and function.device_class is None and not function.driver)


def _driver_facts(root: str, vendor: Vendor) -> dict[str, str | None]:
    """Read the version of a vendor's kernel driver, and its flavour where it has one, as fields of a GPU."""
    version = read(f"{root}/sys/module/{vendor.kernel_drivers[0]}/version")
    banner = read(f"{root}/proc/driver/{vendor.kernel_drivers[0]}/version")
    if not banner:
        return {"driver": version}
    first_line = banner.partition("\n")[0]
    number = re.search(r"\s(\d+\.\d+(?:\.\d+)?)\b", first_line)
    return {
        "driver": number[1] if number else version,
        "kernel_module": "open" if "Open Kernel Module" in first_line else "proprietary",
    }


def _gpu(function: Function, vendor: Vendor) -> Gpu:
    """Describe one GPU by what sysfs says of its function."""
    holder = function.driver or "none"
    return Gpu(
        pci=function.address,
        vendor=vendor.name,
        device_id=function.device_id,
        bound_to=None if holder in vendor.kernel_drivers else holder,
        numa=function.numa,
        bar1_mib=function.largest_bar_mib(),
        lost=None if function.answers() else True,
    )


def find_gpus(root: str, functions: Functions, elsewhere: Iterable[str]) -> FoundGpus:
    """Find the node's GPUs. `elsewhere` has NVIDIA GPUs that only the driver knows of, as in a sandbox."""
    found = FoundGpus()
    gpus = []
    for function in functions.values():
        vendor = _vendor(function)
        if vendor is None:
            if _may_be_gpu(function):
                found.unreadable.append(function.address)
        elif "vfio" in (function.driver or "") or function.driver == "pci-stub":
            found.given_away.append(function.address)
        else:
            gpus.append(_gpu(function, vendor))
    # Beside other GPUs, a CPU's own is there for a display. So is one of a vendor whose GPUs cannot be tested.
    cards = [gpu for gpu in gpus if not _is_cpus_graphics(functions[gpu.pci], gpu.maker, functions)]
    if found.given_away or any(gpu.maker.runtime for gpu in cards):
        gpus = cards
    testable = [gpu for gpu in gpus if gpu.maker.runtime]
    if not testable:
        listed = filter(ADDRESS.fullmatch, entries(f"{root}/proc/driver/nvidia/gpus"))
        addresses = sorted({*listed, *elsewhere} - set(found.given_away))
        testable = [Gpu(pci=address, vendor=NVIDIA.name) for address in addresses]
    gpus = testable or gpus
    facts = {vendor: _driver_facts(root, vendor) for vendor in {gpu.maker for gpu in gpus}}
    found.gpus = [gpu.but(**facts[gpu.maker]) for gpu in gpus]
    return found
