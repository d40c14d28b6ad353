"""The decisions of the link checks that the operator makes by itself. All are pure, and `runner/scheduler.py` acts.

| File | Decides |
| --- | --- |
| `candidates.py` | which nodes can take part |
| `due.py` | whether a node is due, and why |
| `partners.py` | with whom it is checked. `verify` asks here too. |
| `planning.py` | which checks start now |
| `islands.py` | which rails a check has joined |
| `survey.py` | where a rail that reaches nobody may still have its fabric |
| `reach.py` | which nodes a failing rail should reach |
| `grounds.py` | whether a failure may mark, and what to try until that is clear |
| `records.py` | what is remembered of a check |
"""
