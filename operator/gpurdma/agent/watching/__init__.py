"""What the agent makes of its rails' counters and of the kernel log. It is told the time, and does no I/O.

`watcher.py` joins the rules, each of which has a file. They judge growth and never totals.
"""
