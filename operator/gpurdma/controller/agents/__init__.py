"""Runs the agents: their DaemonSet, and word of pods that do not start."""
