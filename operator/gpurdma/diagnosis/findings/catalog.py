"""All rules, in the order in which they are offered a problem: the deeper cause first."""

from gpurdma.diagnosis.findings import catches, hardware, registration, surroundings, transfer

GROUPS = {
    "Hardware": hardware.RULES,
    "Could not test": surroundings.RULES,
    "dma-buf": registration.DMABUF_RULES,
    "Peer memory": registration.PEERMEM_RULES,
    "Registers, does not move": transfer.RULES,
    "Works, with a catch": catches.RULES,
    "Cause not found": transfer.LAST_RESORT_RULES,
}
RULES = [rule for rules in GROUPS.values() for rule in rules]
