"""What counters and the kernel log show."""

FAULTS = set()
CASES = {}
