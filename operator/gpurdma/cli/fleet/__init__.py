"""The fleet on one screen, and probes on request."""
