"""The agent, which keeps one node's report true.

Collectors read the machine, and probes test it. The tracker takes what they found into its memory, and makes the
report from that. The loop joins these to the API server, and is the only part that knows of threads and clocks.
"""
