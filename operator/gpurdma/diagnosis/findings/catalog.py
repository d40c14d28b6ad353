"""All rules, in the order in which they are offered a problem: the deeper cause first."""

from gpurdma.diagnosis.findings import (
    blamed,
    broken,
    catches,
    expectations,
    hardware,
    registration,
    surroundings,
    transfer,
)

GROUPS = {
    "Broken devices": broken.DEVICE_RULES,
    "Missing, down or unable": hardware.RULES,
    "Could not test": surroundings.RULES,
    "Data Direct": transfer.DATA_DIRECT_RULES,
    "dma-buf": registration.DMABUF_RULES,
    "Peer memory": registration.PEERMEM_RULES,
    "Registers, does not move": transfer.RULES,
    "Falls short": broken.SHORTFALL_RULES + expectations.RULES + blamed.RULES,
    "Works, with a catch": catches.RULES,
    "Cause not found": transfer.LAST_RESORT_RULES,
}
RULES = [rule for rules in GROUPS.values() for rule in rules]
HARDWARE_RULES = len(broken.DEVICE_RULES + hardware.RULES)
"""So many come first, and concern both routes alike."""
