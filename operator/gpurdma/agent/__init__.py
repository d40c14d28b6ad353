"""The DaemonSet's loop: when to probe, and what to publish."""
