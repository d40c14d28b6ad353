"""A check between nodes.

`members`, `pairing`, `evidence`, `blame`, `marks` and `shortening` decide, and are pure. `runner` carries a check
out in the operator, and `session` does one node's part in its agent.
"""
