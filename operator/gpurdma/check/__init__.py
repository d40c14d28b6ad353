"""The decisions of a check between nodes: who is paired with whom, and who is to blame. All are pure."""
