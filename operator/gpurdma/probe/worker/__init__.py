"""Runs in a process of its own, the only one that loads a GPU runtime, NVML or verbs."""
