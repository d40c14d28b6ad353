"""What a job's log shows of its transport and of its failure.

`reading` streams one log: `windows` cuts it up, `search` finds the lines that a library's `log.py` describes, `records`
says who wrote each, and `testimony` keeps what each process has said. `joining` makes one job of any number of logs.
`explanation` judges that by the rules in `findings`, and `causes` lets the nodes' reports choose among the causes.
All of it is pure.
"""
