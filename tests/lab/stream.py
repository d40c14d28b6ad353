"""The product's timed stream between host buffers on two devices, or on one.

    python -m tests.lab.stream DEVICE PEER SECONDS OPERATION...

It prints a line when it is connected, starts at a line or the end of its input, and prints JSON for each operation.
"""

import ctypes
import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from gpurdma.verbs.adapter import open_adapter
from gpurdma.verbs.endpoint import Endpoint
from gpurdma.verbs.stream import DEPTH, QUEUE_PAIRS, stream

ROOM = 8 << 20


def end(held: ExitStack, device: str, address: int) -> Endpoint:
    adapter = held.enter_context(open_adapter(Path("/"), device))
    region = held.enter_context(adapter.register(address, ROOM))
    gid_index = next(adapter.port.gid_indexes())
    return held.enter_context(adapter.endpoint(region, gid_index, queue_pairs=QUEUE_PAIRS, depth=DEPTH))


def main() -> None:
    device, peer, seconds, *operations = sys.argv[1:]
    buffers = ctypes.create_string_buffer(2 * ROOM)
    with ExitStack() as held:
        here, there = (
            end(held, device, ctypes.addressof(buffers)),
            end(held, peer, ctypes.addressof(buffers) + ROOM),
        )
        here.connect(there.endpoint_address)
        there.connect(here.endpoint_address)
        print("connected", flush=True)
        sys.stdin.readline()
        for operation in operations:
            wall, cpu = time.monotonic(), time.process_time()
            rate = stream(here, operation, ROOM, float(seconds))
            wall, cpu = time.monotonic() - wall, time.process_time() - cpu
            print(
                json.dumps({"gbps": rate.gbps, "mean": rate.moved * 8 / wall / 1e9, "wall": wall, "cpu": cpu})
            )


if __name__ == "__main__":
    main()
