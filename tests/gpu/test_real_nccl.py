"""The rules for NCCL's variables, and the reader of its log, against the real NCCL on a real GPU.

Two processes share the GPU, and NCCL takes them for two nodes. The NICs are a stand-in, and a file gives their places.
They need the wheel nvidia-nccl-cu13, a C compiler and libibverbs' headers.
"""

import importlib.util
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpurdma.job.logs.explanation import explain_log
from gpurdma.job.logs.joining import join
from gpurdma.job.logs.reading import read_log
from tests.lab.cases.nccl_settings import CASES, foretold
from tests.lab.tools import ROOT

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="needs an NVIDIA GPU"),
]

HAS_PEERMEM = Path("/sys/module/nvidia_peermem").exists()
LINK = 'link_speed="32.0 GT/s PCIe" link_width="16"'
CPU = 'affinity="ffff" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143"'


def pci(address, kind, *below, ids=""):
    return f'<pci busid="{address}" class="{kind}" {ids} {LINK}>{"".join(below)}</pci>'


def nic(bus, name):
    return pci(f"0000:{bus}:00.0", "0x020700", f'<nic><net name="{name}"/></nic>')


def switch(bus, *below, broadcom=None):
    ids = f'vendor="0x1000" device="0xc030" subsystem_vendor="0x1000" subsystem_device="{broadcom}"'
    return pci(f"0000:{bus}:00.0", "0x060400", *below, ids=ids if broadcom else "")


def topology(layout, address):
    gpu = pci(address, "0x030200", '<gpu><c2c bw="44712" count="10"/></gpu>' if layout == "Grace" else "")
    rail = nic("a8", "mlx5_1")
    inner = [switch("a2", gpu, broadcom="0x1000"), switch("a4", rail, broadcom="0x1000")]
    near = {
        "PIX": switch("a0", gpu, rail),
        "PXB": switch("a0", switch("a2", gpu), switch("a4", rail)),
        "Broadcom": switch("a0", *inner, broadcom="0x00b2"),
        "SYS": gpu,
    }.get(layout, gpu + rail)
    far = nic("b0", "mlx5_0") + nic("c0", "mlx5_10") + (rail if layout == "SYS" else "")
    return f'<system version="1"><cpu numaid="0" {CPU}>{near}</cpu><cpu numaid="1" {CPU}>{far}</cpu></system>'


class Nccl:
    def __init__(self, folders, library):
        self.folders = folders
        self.library = library
        self.verbs = folders.mktemp("verbs")
        source = ROOT / "tests/standins/nccl_verbs"
        build = [
            "gcc",
            "-shared",
            "-fPIC",
            "-Wall",
            "-Werror",
            f"{source}.c",
            f"-Wl,--version-script={source}.map",
        ]
        subprocess.run([*build, "-o", self.verbs / "libibverbs.so"], check=True)
        query = ["nvidia-smi", "--id=0", "--query-gpu=pci.bus_id", "--format=csv,noheader"]
        self.gpu = subprocess.check_output(query, text=True).strip().lower()[-12:]

    def run(self, folder, layout, env, *work):
        """Run both ranks, and give their logs. These stay in the folder."""
        (folder / "topology.xml").write_text(topology(layout, self.gpu))
        surroundings = {
            **{name: value for name, value in os.environ.items() if not name.startswith("NCCL_")},
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "LD_PRELOAD": str(self.verbs / "libibverbs.so"),
            "LD_LIBRARY_PATH": f"{self.verbs}:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "NCCL_DEBUG": "INFO",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_RAS_ENABLE": "0",
            "NCCL_TOPO_FILE": str(folder / "topology.xml"),
            # It connects at once, and leaves alone the queues that a GPU drives, which the stand-in lacks.
            "NCCL_RUNTIME_CONNECT": "0",
            "NCCL_GIN_TYPE": "2",
            **env,
        }
        ranks = []
        for rank in range(2):
            command = [
                sys.executable,
                ROOT / "tests/lab/nccl_rank.py",
                self.library,
                folder,
                str(rank),
                *work,
            ]
            with (folder / f"{rank}.log").open("wb") as log:
                own = surroundings | {"NCCL_HOSTID": f"node-{rank}"}
                ranks.append(subprocess.Popen(command, env=own, stdout=log, stderr=log))
        try:
            for process in ranks:
                process.wait(90)
        finally:
            for process in ranks:
                process.kill()
        return "".join((folder / f"{rank}.log").read_text() for rank in range(2))


@pytest.fixture(scope="module")
def nccl(tmp_path_factory):
    wheel = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nccl")
    if not wheel:
        pytest.skip("needs the wheel nvidia-nccl-cu13")
    return Nccl(tmp_path_factory, Path(wheel.submodule_search_locations[0]) / "lib/libnccl.so.2")


@pytest.fixture(scope="module")
def logs(nccl):
    """The log of each case. Several run at once, as each takes seconds to start."""
    with ThreadPoolExecutor(6) as pool:
        return {
            str(case): pool.submit(nccl.run, nccl.folders.mktemp("case"), case.layout, case.env)
            for case in CASES
        }


def decided(log):
    """What NCCL decided, from its status and from the lines that it writes for each connection."""
    results = re.findall(r"^result (\d+)$", log, re.MULTILINE)
    if "Failed to initialize any NET plugin" in log and "0" not in results:
        return "fails"
    # Where the file tells of a Grace, NCCL may go on to ask for a mapping that only a real one has.
    assert results == ["0", "0"] or "/GDRDMA(PCI)" in log, log
    connections = re.findall(r"\[(?:send|receive)\] via NET/(\S+)", log)
    assert connections, log
    if all(each.startswith("Socket/") for each in connections):
        return "tcp"
    return "gpudirect" if all("/GDRDMA" in each for each in connections) else "host"


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_rules_foretell_what_nccl_decides(logs, case):
    if HAS_PEERMEM and "NCCL_DMABUF_ENABLE" in case.env:
        pytest.skip("needs a machine without nvidia_peermem")
    assert (decided(logs[str(case)].result()), foretold(case)) == (case.outcome, case.outcome)


def read(log):
    explanation = explain_log(join({None: read_log([log.encode()])}), {})
    return explanation.transport, [finding.code for finding in explanation.findings]


def test_two_ranks_add_up_over_sockets_and_their_log_says_so(nccl, tmp_path):
    log = nccl.run(tmp_path, "PIX", {"NCCL_IB_DISABLE": "1"}, "reduce")
    assert re.findall(r"^sum (\d+)$", log, re.MULTILINE) == ["2", "2"]
    assert read(log) == ("tcp", ["JobUsesTcp"])


def test_the_log_of_a_peer_that_does_not_answer(nccl, tmp_path):
    assert read(nccl.run(tmp_path, "PIX", {}, "reduce")) == ("gpudirect", ["PeerStoppedAnswering"])


def test_the_log_of_each_case_is_read_as_nccl_decided(logs):
    started = [case for case in CASES if case.outcome != "fails"]
    real = {str(case): logs[str(case)].result() for case in started}
    assert {name: read(log)[0] for name, log in real.items()} == {
        name: decided(log) for name, log in real.items()
    }
    failed = [logs[str(case)].result() for case in CASES if case.outcome == "fails"]
    assert [read(log)[1] for log in failed] == [["JobConnectionFailed"]] * len(failed)
