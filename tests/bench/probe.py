"""`gpurdma probe` on a real NVIDIA GPU, beside the least that any program must do to export a dma-buf."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time

import pynvml

ROUNDS = 11
CONTEXT_BYTES = 32 << 20

BARE = """
import ctypes as c, os
os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
cu, context, pointer, fd, size = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_uint64(), c.c_int(), c.c_size_t(2 << 20)
host = c.create_string_buffer(size.value)
assert not (
    cu.cuInit(0) or cu.cuDevicePrimaryCtxRetain(c.byref(context), 0) or cu.cuCtxSetCurrent(context)
    or cu.cuMemAlloc_v2(c.byref(pointer), size)
    or cu.cuMemGetHandleForAddressRange(c.byref(fd), pointer, size, 1, c.c_uint64(0))
    or cu.cuMemcpyHtoD_v2(pointer, host, size) or cu.cuMemcpyDtoH_v2(host, pointer, size)
)
"""
PROBE = [sys.executable, "-m", "gpurdma", "probe", "--gpu", "0"]
COMMANDS = {
    "bare script": [sys.executable, "-c", BARE],
    "probe": PROBE,
    "probe -o json": [*PROBE, "-o", "json"],
}


def wall_seconds(command: list[str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    assert done.returncode == 0 or (done.returncode == 1 and "gpurdma" in command)
    return time.perf_counter() - start


def context_seconds_and_mib(command: list[str]) -> tuple[float, int]:
    """From the last sample before GPU memory is taken to the first after it is back: an upper bound."""
    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByIndex(0)
    idle, samples = pynvml.nvmlDeviceGetMemoryInfo(device).used, []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as running:
        while running.poll() is None or not samples or samples[-1][1] > CONTEXT_BYTES:
            taken = pynvml.nvmlDeviceGetMemoryInfo(device).used - idle
            samples.append((time.perf_counter(), taken))
            time.sleep(0.002)
    pynvml.nvmlShutdown()
    held = [index for index, (_, taken) in enumerate(samples) if taken > CONTEXT_BYTES]
    return samples[held[-1] + 1][0] - samples[held[0] - 1][0], max(taken for _, taken in samples) >> 20


def main() -> None:
    (gpu,) = json.loads(subprocess.run(COMMANDS["probe -o json"], capture_output=True).stdout)["status"][
        "gpus"
    ]
    if gpu["export"]["result"] != "ok":
        sys.exit(f"the probe exports nothing here, so there is nothing to time: {gpu['export']}")
    worker_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    rounds = [{name: wall_seconds(command) for name, command in COMMANDS.items()} for _ in range(ROUNDS)]
    walls = {name: statistics.median(each[name] for each in rounds) for name in COMMANDS}
    print(f"{gpu['name']}, driver {gpu['driver']}, {os.cpu_count()} cores; medians of {ROUNDS}")
    print(f"{'':14} {'wall s':>7} {'ratio':>6} {'context s':>10} {'MiB seen':>8}")
    for name, command in COMMANDS.items():
        held, mib = map(
            statistics.median, zip(*(context_seconds_and_mib(command) for _ in range(ROUNDS)), strict=True)
        )
        print(
            f"{name:14} {walls[name]:7.3f} {walls[name] / walls['bare script']:6.2f} {held:10.3f} {mib:8.0f}"
        )
    print(f"largest process of the probe: {worker_mib} MiB resident")


if __name__ == "__main__":
    main()
