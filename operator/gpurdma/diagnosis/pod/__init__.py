"""Holds one container of a job's pod against its node's report. Pure, like the rest of the diagnosis."""
