"""Runs each GpuRdmaCheck: its turn, its rounds, its result and its end."""
