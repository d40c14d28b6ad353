"""Gets a second opinion from perftest's ib_write_bw, run as server and client on one port."""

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
_RESULT = re.compile(rf"^\s*{_MESSAGE_BYTES}\s+\d+\s+\S+\s+([0-9]+\.?[0-9]*)\s", re.MULTILINE)
"""The columns are bytes, iterations, peak and average."""
_COMPLAINT = re.compile(r"^.*(?:error|fail|couldn't|not supported).*$", re.IGNORECASE | re.MULTILINE)


class PerftestUnfit(Exception):
    """The program cannot be run, knows nothing of GPUs, or cannot be kept to the loopback address."""


@dataclass(frozen=True)
class PerftestResult:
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
    """Say whether a server listens on the port. Connecting would not do: it takes its first caller for the client."""
    tables = [table.read_text() for table in Path("/proc/net").glob("tcp*")]
    return any(re.search(rf":{port:04X} 0+:0000 0A ", table) for table in tables)


class Perftest:
    """An ib_write_bw that was built with CUDA.

    Its server gives whoever calls first the key to its buffer, so it must listen on the loopback address alone.
    """

    def __init__(self, program: str, timeout: float) -> None:
        self._program = program
        self._timeout = timeout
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

    def into_host(self, nic: Nic) -> PerftestResult:
        """Write from host memory into host memory, as a control."""
        return self._run(nic, server_flags=[], client_flags=[])

    def into_gpu(self, gpu: Gpu, nic: Nic, pair: Pair) -> PerftestResult:
        """Write into the GPU through a dma-buf, with the mapping that the probe's result is for.

        The bytes come from the same GPU, if it admits two processes.
        """
        flags = [flag.format(pci=gpu.pci) for flag in gpu.maker.perftest_flags]
        if pair.dmabuf and pair.dmabuf.mapping == "pcie":
            flags.append("--use_data_direct" if nic.data_direct else "--use_cuda_pcie_mapping")
        return self._run(nic, server_flags=flags, client_flags=[] if gpu.exclusive else flags)

    def _run(self, nic: Nic, server_flags: list[str], client_flags: list[str]) -> PerftestResult:
        tcp_port = _free_port()
        command = self._command(nic, tcp_port)
        server_command = [*command, "--bind_source_ip", _LOOPBACK, *server_flags]
        client_command = [*command, *client_flags, _LOOPBACK]
        deadline = time.monotonic() + self._timeout
        with tempfile.TemporaryFile() as server_output, tempfile.TemporaryFile() as client_output:
            with _running(server_command, server_output) as server:
                while server.poll() is None and not _listening(tcp_port) and time.monotonic() < deadline:
                    time.sleep(0.02)
                with _running(client_command, client_output) as client:
                    try:
                        codes = [each.wait(max(0, deadline - time.monotonic())) for each in (client, server)]
                    except subprocess.TimeoutExpired:
                        return PerftestResult(complaint=f"no end within {self._timeout:g} s")
            return _read_result(codes, _text(server_output), _text(client_output))

    def _command(self, nic: Nic, tcp_port: int) -> list[str]:
        """Make the part of the command that server and client share."""
        device, _, rdma_port = nic.name.partition(":")
        command = [self._program, "-d", device, "-i", rdma_port or "1", "-p", str(tcp_port)]
        command += ["-F", "--report_gbits", *_STREAM]
        if nic.driver == "efa":
            command += ["-c", "SRD"]
        return command


def _read_result(exit_codes: list[int], server_said: str, client_said: str) -> PerftestResult:
    result = _RESULT.search(client_said)
    if result and not any(exit_codes):
        return PerftestResult(gbps=float(result[1]))
    if complaint := _COMPLAINT.search(server_said + client_said):
        return PerftestResult(complaint=complaint[0].strip())
    return PerftestResult(complaint=f"it ended with {max(exit_codes, key=abs)}")


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
