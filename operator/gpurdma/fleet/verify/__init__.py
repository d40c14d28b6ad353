"""The way back after a repair. `rules.py` decides, and `verifier.py` asks the cluster."""
