"""All rules, in the order in which they are offered a problem: the deeper cause first."""

from gpurdma.diagnosis.findings import (
    agent,
    baseline,
    environment,
    expectations,
    faults,
    missing_hardware,
    rails,
    registration,
    setup,
    speed,
    transfer,
    warnings,
    watching,
)

GROUPS = {
    "Broken devices": faults.DEVICE_RULES,
    "Missing, down or unable": missing_hardware.RULES + rails.MISSING_RULES,
    "Could not test": environment.RULES + agent.RULES,
    "Data Direct": transfer.DATA_DIRECT_RULES,
    "dma-buf": registration.DMABUF_RULES,
    "Peer memory": registration.PEERMEM_RULES,
    "Registers, does not move": transfer.RULES,
    "Falls short": rails.SLOW_RULES + speed.RULES + expectations.RULES,
    "Seen while watching": watching.RULES,
    "Works, with a catch": warnings.RULES + setup.RULES,
    "The node's past": baseline.RULES,
    "Cause not found": transfer.LAST_RESORT_RULES,
}
RULES = [rule for rules in GROUPS.values() for rule in rules]
HARDWARE_RULES = len(faults.DEVICE_RULES + missing_hardware.RULES + rails.MISSING_RULES)
"""The number of rules at the start of `RULES` that are about hardware, and so concern both routes alike."""
