"""The only code that imports pyverbs. Only workers import this."""
