"""What the agent reads of its machine. A collector reads one source, has a deadline, and decides nothing."""
