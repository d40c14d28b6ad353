"""The kernel's lines that bear on GPUDirect, each with our own sentence for it.

Many lines hold physical addresses, and some a job's own text. So a pattern matches from the start of a line, and what
it captures is a PCI function, a small number or one of a few known words.
"""

import re
from typing import NamedTuple

from gpurdma.agent.watching.readings import KernelEvent, Meaning

_BUS = r"[0-9a-f]{2}:[0-9a-f]{2}"
_SLOT = rf"[0-9a-f]{{4,8}}:{_BUS}"
_FUNCTION = rf"(?P<function>{_SLOT}\.[0-7])"
_MLX5 = rf"mlx5_core {_FUNCTION}: (?:\w+:\d+:\(pid \d+\): )?"
_ANY_DRIVER = rf"[\w-]+ {_FUNCTION}: "
_CABLE_ERRORS = (
    "Power budget exceeded|Long Range for non MLNX cable|Bus stuck|No EEPROM|Enforce part number list"
    "|Unknown identifier|High Temperature|Bad or shorted cable"
)
_AER = rf"{_ANY_DRIVER}(?:AER: )?PCIe Bus Error: severity="


class _Line(NamedTuple):
    pattern: str
    sentence: str
    meaning: Meaning = Meaning.NOTHING_MORE


_LINES = (
    # linux, drivers/net/ethernet/mellanox/mlx5/core/health.c and events.c
    _Line(rf"{_MLX5}device's health compromised", "The NIC's firmware missed its heartbeats."),
    _Line(
        rf"{_MLX5}Fatal error (?P<code>\d{{1,3}}) detected",
        "The NIC's firmware met the fatal error {code}.",
        Meaning.FIRMWARE_FAILING,
    ),
    _Line(
        rf"{_MLX5}PCI slot is unavailable", "The NIC's PCI slot was unavailable.", Meaning.FIRMWARE_FAILING
    ),
    _Line(
        rf"{_MLX5}health recovery (?:failed|flow aborted)",
        "The driver could not recover the NIC's firmware.",
        Meaning.FIRMWARE_FAILED,
    ),
    _Line(
        # Some kernels misspell it.
        rf"{_MLX5}health re[cv]overy succee?ded",
        "The driver recovered the NIC's firmware.",
        Meaning.FIRMWARE_RECOVERED,
    ),
    _Line(rf"{_MLX5}Port module event: module \d+, Cable unplugged", "The cable was unplugged."),
    _Line(
        rf"{_MLX5}Port module event\[error\]: module \d+, Cable error, (?P<cause>{_CABLE_ERRORS})",
        "The NIC reported a cable error: {cause}.",
    ),
    _Line(rf"{_MLX5}Port module event\[error\]", "The NIC reported a cable error."),
    _Line(rf"{_MLX5}Detected insufficient power", "The NIC's PCIe slot gives it too little power."),
    # linux, drivers/infiniband/hw/bnxt_re/qplib_rcfw.c and efa/efa_com.c
    _Line(
        rf"bnxt_en {_FUNCTION}: (?:QPLIB: )?\w+: FW STALL Detected",
        "The NIC's firmware stalled.",
        Meaning.FIRMWARE_FAILED,
    ),
    _Line(
        # Only ETIME closes the queue of commands. A job that asks for too much causes the others.
        rf"efa {_FUNCTION}(?: \S+)?: Failed to process command \w+ \(opcode \d+\)(?: comp_status \d+)? err -62\b",
        "The NIC's firmware did not answer a command.",
        Meaning.FIRMWARE_FAILED,
    ),
    _Line(rf"efa {_FUNCTION}(?: \S+)?: Failed to process command", "The NIC's firmware refused a command."),
    # open-gpu-kernel-modules, kernel_rc.c, osinit.c and nv-dmabuf.c
    _Line(
        rf"NVRM: Xid \(PCI:(?P<slot>{_SLOT})[^)]{{0,40}}\): (?P<xid>\d{{1,3}}),",
        "The GPU's driver logged Xid {xid}.",
        Meaning.GPU_ERROR,
    ),
    _Line(
        rf"NVRM: GPU {_FUNCTION}: GPU has fallen off the bus",
        "The GPU has fallen off the bus.",
        Meaning.GPU_ERROR,
    ),
    _Line(r"NVRM: dma-buf attach failed", "The GPU's driver refused a dma-buf to a device."),
    # linux, drivers/iommu
    _Line(
        rf"DMAR: \[DMA (?:Read|Write)[^]]*\] Request device \[(?P<function>(?:[0-9a-f]{{4}}:)?{_BUS}\.[0-7])\]",
        "The IOMMU blocked its DMA (DMAR).",
    ),
    _Line(
        rf"{_ANY_DRIVER}AMD-Vi: Event logged \[IO_PAGE_FAULT", "The IOMMU blocked its DMA (IO_PAGE_FAULT)."
    ),
    _Line(
        rf"AMD-Vi: Event logged \[IO_PAGE_FAULT device=(?P<function>(?:[0-9a-f]{{4}}:)?{_BUS}\.[0-7])",
        "The IOMMU blocked its DMA (IO_PAGE_FAULT).",
    ),
    _Line(
        r"arm-smmu-v3 \S+: event 0x(?P<event>[0-9a-f]{2}) received",
        "The IOMMU reported a fault of some device (SMMU event {event}).",
    ),
    # linux, drivers/pci/pcie/aer.c and dpc.c
    _Line(rf"{_AER}Uncorrect(?:ed|able) \(Fatal\)", "It had a fatal PCIe error.", Meaning.FATAL_PCIE_ERROR),
    _Line(rf"{_AER}Uncorrect(?:ed|able) \(Non-Fatal\)", "It had a PCIe error that was not fatal."),
    _Line(rf"{_AER}Correct(?:ed|able)", "It had a PCIe error that was corrected."),
    _Line(
        rf"{_ANY_DRIVER}DPC: containment event",
        "It cut off its PCIe link after an error (DPC).",
        Meaning.FATAL_PCIE_ERROR,
    ),
)
_PATTERNS = [re.compile(line.pattern, re.ASCII) for line in _LINES]
_COULD_MATCH = re.compile(rf"NVRM: |DMAR: |AMD-Vi: |arm-smmu-v3 |[\w-]+ {_SLOT}", re.ASCII)
"""One test spares most lines of a flood all the others."""


def event_of(text: str) -> KernelEvent | None:
    """Put a line of the kernel into our own words, if it is one that we know."""
    if not _COULD_MATCH.match(text):
        return None
    for line, pattern in zip(_LINES, _PATTERNS, strict=True):
        if found := pattern.match(text):
            fields = found.groupdict()
            # An Xid leaves out the function, and a GPU is its device's first.
            function = f"{fields['slot']}.0" if "slot" in fields else fields.get("function")
            return KernelEvent(function, line.sentence.format_map(fields), line.meaning)
    return None
