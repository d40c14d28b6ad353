"""Runs the agents: their DaemonSets, and word of pods that do not start."""
