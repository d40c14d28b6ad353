"""The operator: labels Nodes, applies the remedies, keeps the agents' DaemonSets and has checks run."""
