"""One report, for people."""
