"""What counters and the kernel log show."""

from gpurdma.diagnosis.findings.rule import Rule

RULES: list[Rule] = []
