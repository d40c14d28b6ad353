"""A second opinion from perftest's ib_write_bw, run as server and client on one port."""

import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gpurdma.model.observations import Gpu, Nic, Pair

_LOOPBACK = "127.0.0.1"
_MESSAGE_BYTES = 8 << 20
_STREAM = ["-s", str(_MESSAGE_BYTES), "-q", "4", "-n", "256"]
"""The probe's messages and queue pairs, so that the two rates can be compared."""


class PerftestUnfit(Exception):
    """The program cannot be run, knows nothing of GPUs, or cannot be kept to the loopback address."""


@dataclass(frozen=True)
class Run:
    """The rate of one run, or why there is none."""

    gbps: float | None = None
    complaint: str = ""


@contextmanager
def _running(command: Sequence[str], output: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


def _free_port() -> int:
    with socket.socket() as holder:
        holder.bind((_LOOPBACK, 0))
        return int(holder.getsockname()[1])


def _listening(port: int) -> bool:
    """Connecting would not do: the server takes its first caller for the client."""
    tables = [table.read_text() for table in Path("/proc/net").glob("tcp*")]
    return any(re.search(rf":{port:04X} 0+:0000 0A ", table) for table in tables)


class Perftest:
    """An ib_write_bw that was built with CUDA.

    Its server gives whoever calls first the key to its buffer, so it must listen on the loopback address alone.
    """

    def __init__(self, program: str, timeout: float) -> None:
        self._program, self._timeout = program, timeout
        try:
            asked = subprocess.run([program, "--help"], capture_output=True, timeout=timeout, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise PerftestUnfit(f"{program} cannot be run: {getattr(error, 'strerror', error)}") from error
        usage = (asked.stdout + asked.stderr).decode(errors="replace")
        if "--use_cuda_dmabuf" not in usage:
            raise PerftestUnfit(f"{program} has no --use_cuda_dmabuf: it needs a perftest built with CUDA")
        if "--bind_source_ip" not in usage:
            raise PerftestUnfit(
                f"{program} has no --bind_source_ip, so it would listen on every address: use perftest 23.07 or later"
            )

    def into_host(self, nic: Nic) -> Run:
        return self._run(nic, [], [])

    def into_gpu(self, gpu: Gpu, nic: Nic, pair: Pair) -> Run:
        """Through a dma-buf, with the mapping that the probe's result is for. From the same GPU, if it admits two."""
        flags = [flag.format(pci=gpu.pci) for flag in gpu.maker.perftest_flags]
        if pair.dmabuf and pair.dmabuf.mapping == "pcie":
            flags.append("--use_data_direct" if nic.data_direct else "--use_cuda_pcie_mapping")
        return self._run(nic, flags, [] if gpu.exclusive else flags)

    def _run(self, nic: Nic, server_flags: list[str], client_flags: list[str]) -> Run:
        (device, _, rdma_port), port = nic.name.partition(":"), _free_port()
        command = [
            self._program,
            "-d",
            device,
            "-i",
            rdma_port or "1",
            "-p",
            str(port),
            "-F",
            "--report_gbits",
        ]
        command += [*_STREAM, *(["-c", "SRD"] if nic.driver == "efa" else [])]
        deadline = time.monotonic() + self._timeout
        with tempfile.TemporaryFile() as served, tempfile.TemporaryFile() as measured:
            with _running([*command, "--bind_source_ip", _LOOPBACK, *server_flags], served) as server:
                while server.poll() is None and not _listening(port) and time.monotonic() < deadline:
                    time.sleep(0.02)
                with _running([*command, *client_flags, _LOOPBACK], measured) as client:
                    try:
                        codes = [each.wait(max(0, deadline - time.monotonic())) for each in (client, server)]
                    except subprocess.TimeoutExpired:
                        return Run(complaint=f"no end within {self._timeout:g} s")
            server_said, client_said = (_text(file) for file in (served, measured))
        # The columns are bytes, iterations, peak and average.
        result = re.search(
            rf"^\s*{_MESSAGE_BYTES}\s+\d+\s+\S+\s+([0-9]+\.?[0-9]*)\s", client_said, re.MULTILINE
        )
        if result and not any(codes):
            return Run(gbps=float(result[1]))
        errors = re.findall(
            r"^.*(?:error|fail|couldn't|not supported).*$", server_said + client_said, re.I | re.M
        )
        return Run(complaint=errors[0].strip() if errors else f"it ended with {max(codes, key=abs)}")


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
