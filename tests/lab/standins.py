"""Stand-ins for the vendors' C libraries, compiled against the vendors' own headers.

The product runs unchanged on top of them, and so do pynvml and pyverbs. GPU memory is a memfd. With
`verbs="shim"` a real soft-RoCE device registers it and moves the bytes; `verbs="nic"` plays the whole NIC,
and needs no guest.

A setting is a file in the control folder, read at each call, so it can change under a running agent. It
can be given for one device (a GPU's address, a NIC's name). Without a folder, STANDIN_<KEY> does the same.
A *fault* is a status or errno to fail with, "hang" or "crash".

| For | Settings |
| --- | --- |
| GPUs | gpus (addresses); faults init, context, export, vmm_export, copy, release; skew (of the pointer); |
| | leftovers (each allocation ends in the bytes "an earlier job's") |
| Attributes | integrated, rdma_supported, vmm, ordering, coherent, name, serial, driver, bar1_mib, nvlinks |
| Health | ecc_errors, remap ("pending", "failed"), recovery; faults nvml, nvml_handle, nvml_query |
| Use | used_mib, processes, exclusive, mig (a letter an instance: b busy, i idle, w idle and whole), memory_v2, |
| | mps ("named", "nameless"), mps_clients, memory_node |
| AMD | host_memory ("pool" or "allocation"), drop_offset; moves (imports that go to the host) with fdinfo (a file) |
| Registration | dmabuf, peermem, vmm_dmabuf, vmm_peermem: a fault, "corrupt", "noread", "nowrite" or "kernel"; |
| | most_registered (bytes) |
| NICs | mapping ("pcie"); faults host_register, create_qp |
| The whole NIC | nics (names), kind ("roce", "efa", "iwarp"), efa ("read write"), gids, pkeys, mtu, grh_required, |
| | no_loopback, swallow, data_direct; faults open, create_cq, create_deep_qp, connect |
| Its rate | gbps, read_gbps, gbps_once (for the next process to open that NIC), stream_copies (bytes of each message), |
| | gbps_together (beside another process), stream (a completion's status, "stall" or "hang") |
"""

import hashlib
import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal

from tests.lab.sysfs import Tree
from tests.lab.tools import CACHE, ROOT, once, package

_SOURCES = ROOT / "tests" / "standins"


@cache
def libraries() -> Path:
    """Holds gpu/ (for LD_LIBRARY_PATH), old-gpu/ (the same without dma-buf export), shim.so and nic.so."""
    sources = b"".join(path.read_bytes() for path in [*sorted(_SOURCES.iterdir()), Path(__file__)])
    return once(CACHE / f"standins-{hashlib.sha256(sources).hexdigest()[:12]}", _build)


def _build(folder: Path) -> None:
    headers = [
        package("cuda-cudart-dev_linux-64==13.2.75") / "targets/x86_64-linux/include",
        next(package("cuda-nvml-dev==13.2.51").glob("targets/*/include")),
        package("rocr-runtime==6.3.3") / "include",
    ]

    def compile_to(target: str, source: str, *flags: str) -> None:
        (folder / target).parent.mkdir(exist_ok=True)
        command = ["gcc", "-shared", "-fPIC", "-O1", "-Wall", "-Werror", "-Wno-deprecated-declarations"]
        command += [f"-isystem{path}" for path in headers]
        subprocess.run([*command, "-o", folder / target, _SOURCES / source, *flags], check=True)

    for place, flags in (("gpu", ()), ("old-gpu", ("-DOLD_DRIVER",))):
        compile_to(f"{place}/libcuda.so.1", "cuda.c", *flags)
        compile_to(f"{place}/libnvidia-ml.so.1", "nvml.c")
        compile_to(f"{place}/libhsa-runtime64.so.1", "hsa.c", *flags)
    compile_to("shim.so", "shim.c", "-Wl,--no-as-needed", "-libverbs")
    compile_to("nic.so", "nic.c")


class StandIns:
    def __init__(
        self, control: Path, *, verbs: Literal["shim", "nic"] | None = "nic", old_driver: bool = False
    ) -> None:
        self.control = control
        control.mkdir(parents=True, exist_ok=True)
        self.env = {
            "STANDIN_DIR": str(control),
            "LD_LIBRARY_PATH": str(libraries() / ("old-gpu" if old_driver else "gpu")),
            **({"LD_PRELOAD": str(libraries() / f"{verbs}.so")} if verbs else {}),
        }

    def set(self, device: str | None = None, **settings: str | int | Iterable[str] | None) -> None:
        """None takes a setting back."""
        for key, value in settings.items():
            file = self.control / (key.upper() + (f"@{device}" if device else ""))
            if value is None:
                file.unlink(missing_ok=True)
                continue
            draft = self.control / "draft"
            draft.write_text(str(value) if isinstance(value, str | int) else ",".join(value))
            draft.replace(file)

    def journal(self, what: str = "") -> list[str]:
        """What the libraries noted, such as "context ADDRESS ..." or "leaked ...", without the process ids."""
        return [text for _, text in self._entries() if text.startswith(what)]

    def process_ids(self) -> list[int]:
        return sorted({process for process, _ in self._entries()})

    def _entries(self) -> list[tuple[int, str]]:
        file = self.control / "journal"
        lines = file.read_text().splitlines() if file.exists() else []
        return [(int(process), text) for process, _, text in (line.partition(" ") for line in lines)]


def play_rates(tree: Tree, standins: StandIns, gbps: float) -> None:
    """Let every port be timed: give it traffic counters that stand still, and this rate."""
    for port in tree.root.glob("sys/class/infiniband/*/ports/*"):
        for counter in ("port_xmit_data", "port_rcv_data"):
            tree.file(f"{port.relative_to(tree.root)}/counters/{counter}", "1000")
    standins.set(gbps=str(gbps))


@contextmanager
def live_file(path: Path, content: Callable[[], object]) -> Iterator[None]:
    """Each reader gets what `content` gives at that moment."""

    def renew() -> None:
        os.mkfifo(path.with_name("next"))
        path.with_name("next").replace(path)

    def serve() -> None:
        while not ended.is_set():
            with path.open("w") as reader:
                renew()
                reader.write(str(content()))

    ended, server = threading.Event(), threading.Thread(target=serve, daemon=True)
    renew()
    server.start()
    yield
    ended.set()
    last = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    server.join()
    os.close(last)
