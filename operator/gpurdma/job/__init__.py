"""Finds out what a job's container has, from its pod's spec and through exec. It decides nothing."""
