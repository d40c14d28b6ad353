"""Hands the pairs that the probe has tested to the scheduler, as claims of Dynamic Resource Allocation (DRA)."""
