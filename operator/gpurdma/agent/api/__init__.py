"""Reading, writing and watching the node's own report."""
