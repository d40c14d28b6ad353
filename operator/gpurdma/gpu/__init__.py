"""GPU runtimes behind one small protocol. Only workers import this."""
