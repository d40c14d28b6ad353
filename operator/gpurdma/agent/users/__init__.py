"""Which pods have GPUDirect now, from what the kernel shows. Nothing here reads the machine.

`readings.py` is what the collector answers, `transport.py` says what one survey proves of a pod, and `census.py` follows
the pods from look to look.
"""
