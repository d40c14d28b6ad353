"""The operator: labels Nodes and keeps the agent DaemonSet."""
