"""The collectors of counters, PCIe errors and the kernel log, on files that stand in for the kernel's."""

import errno
import os
import shutil
from dataclasses import replace

import pytest

from gpurdma.agent.collectors import kernel_log, port_counters
from gpurdma.agent.collectors.collector import NotHere
from gpurdma.agent.collectors.kernel_lines import event_of
from gpurdma.agent.collectors.kernel_log import KernelLog
from gpurdma.agent.collectors.pcie_errors import read_pcie_errors
from gpurdma.agent.collectors.port_counters import PortCounters
from gpurdma.agent.identity import nic_id
from gpurdma.agent.watching.readings import Meaning, Rail
from gpurdma.host.scanning import scan
from gpurdma.host.stalls import stalled_files
from tests.lab.signals import Signals
from tests.lab.sysfs import gpu_address, server
from tests.lab.waiting import wait_for

SYMBOLS = "counters/symbol_error"
TIMEOUTS = "hw_counters/local_ack_timeout_err"
NIC = "0000:14:00.0"
MLX5 = f"mlx5_core {NIC}: "
ADDRESS = "38bf00a5c000"


@pytest.fixture
def signals(tmp_path):
    return Signals(server(tmp_path, gpus=1, nics_per_gpu=2))


@pytest.fixture
def rails(signals):
    return [Rail(nic_id(nic, {}), nic, (gpu_address(0),)) for nic in scan(signals.tree.root).nics]


@pytest.fixture
def read(signals, rails):
    reader = PortCounters(signals.tree.root, read_timeout=0.2)
    return lambda everything=True: list(reader.read(rails, everything=everything).values())


def test_only_counters_of_the_table_are_read_and_the_urgent_ones_alone_between_looks(signals, read):
    for path in (SYMBOLS, TIMEOUTS, "counters/port_xmit_data"):
        signals.set("mlx5_0", path, 7)
    first, second = read()
    assert (first.up, first.counters, second.counters) == (True, {SYMBOLS: 7, TIMEOUTS: 7}, {})
    assert read(everything=False)[0].counters == {TIMEOUTS: 7}


def test_a_ports_first_counters_are_found_at_once_and_later_ones_after_a_scan(signals, rails, read):
    assert read()[0].counters == {}
    signals.set("mlx5_0", SYMBOLS, 1)
    assert read()[0].counters == {SYMBOLS: 1}
    signals.set("mlx5_0", TIMEOUTS, 2)
    rails[0] = replace(rails[0])
    assert read()[0].counters == {SYMBOLS: 1, TIMEOUTS: 2}


@pytest.mark.parametrize("text", ["", "many", "-1", "1.5", "\x00\x1b", "9" * 5000, "\N{SUPERSCRIPT TWO}"])
def test_what_is_no_number_is_left_out_for_that_reading(signals, read, text):
    signals.set("mlx5_0", SYMBOLS, text)
    assert read()[0].counters == {}
    signals.set("mlx5_0", SYMBOLS, 2**64 - 1)
    assert read()[0].counters == {SYMBOLS: 2**64 - 1}


def test_a_file_that_refused_is_not_read_again_until_its_device_is_new(signals, read, monkeypatch):
    asked = []

    def refuse(path, _):
        asked.append(path)
        raise OSError(errno.EINVAL, "refused")

    signals.set("mlx5_0", SYMBOLS, 1)
    with monkeypatch.context() as patch:
        patch.setattr(port_counters, "read_file", refuse)
        read()
        read()
    assert (len(asked), read()[0].counters) == (1, {})
    signals.reload("mlx5_0")
    signals.set("mlx5_0", SYMBOLS, 1)
    assert read()[0].counters == {SYMBOLS: 1}


def test_an_old_kernels_refusal_counts_as_one(signals, read):
    signals.set("mlx5_0", SYMBOLS, "N/A (no PMA)")
    read()
    signals.set("mlx5_0", SYMBOLS, 1)
    assert read()[0].counters == {}


def test_a_hung_read_costs_only_its_own_port(signals, read):
    signals.set("mlx5_1", TIMEOUTS, 3)
    hung = signals.set("mlx5_0", TIMEOUTS, 0)
    hung.unlink()
    os.mkfifo(hung)
    try:
        assert [[port.counters for port in read()] for _ in range(2)] == [[{}, {TIMEOUTS: 3}]] * 2
    finally:
        os.close(os.open(hung, os.O_WRONLY))
        wait_for(lambda: not stalled_files())


def test_a_port_that_is_gone_has_no_values(signals, read):
    shutil.rmtree(signals.port("mlx5_0"))
    assert (read()[0].incarnation, read()[0].up) == (None, None)


def test_a_rails_way_holds_the_bridges_above_its_nic_and_its_gpu(signals, rails):
    signals.fatal_pcie_errors("0000:11:00.0", 2)
    reading = read_pcie_errors(signals.tree.root, rails)
    bridges = ["0000:10:01.0", "0000:11:00.0", "0000:12:00.0", "0000:12:01.0"]
    assert reading.ways[rails[0].id] == [*bridges, gpu_address(0), NIC]
    assert reading.fatal_errors == {"0000:11:00.0": 2}


@pytest.mark.parametrize(
    ("line", "function", "words", "meaning"),
    [
        (f"{MLX5}poll_health:971:(pid 0): Fatal error 1 detected", NIC, "fatal error 1", "FIRMWARE_FAILING"),
        (
            f"{MLX5}poll_health:9:(pid 0): device's health compromised - reached miss count",
            NIC,
            "heartbeats",
            None,
        ),
        (
            f"{MLX5}mlx5_health_try_recover:3:(pid 5): health recovery failed",
            NIC,
            "could not",
            "FIRMWARE_FAILED",
        ),
        (
            f"{MLX5}health recovery flow aborted, PCI reads still not working",
            NIC,
            "could not",
            "FIRMWARE_FAILED",
        ),
        (f"{MLX5}health recovery succeeded", NIC, "recovered", "FIRMWARE_RECOVERED"),
        (f"{MLX5}Port module event: module 0, Cable unplugged", NIC, "unplugged", None),
        (
            f"{MLX5}port_module:2:(pid 0): Port module event[error]: module 0, Cable error, High Temperature",
            NIC,
            "High Temperature",
            None,
        ),
        (
            f"{MLX5}mlx5_pcie_event:3:(pid 9): Detected insufficient power on the PCIe slot (27W).",
            NIC,
            "power",
            None,
        ),
        (
            f"bnxt_en {NIC}: QPLIB: bnxt_re_is_fw_stalled: FW STALL Detected. cmdq[0xe]=0x3",
            NIC,
            "stalled",
            "FIRMWARE_FAILED",
        ),
        (
            f"efa {NIC} rdmap20s0: Failed to process command REG_MR (opcode 7) comp_status 0 err -62",
            NIC,
            "not answer",
            "FIRMWARE_FAILED",
        ),
        (
            f"efa {NIC} rdmap20s0: Failed to process command CREATE_AH (opcode 9) err -12",
            NIC,
            "refused",
            None,
        ),
        (
            f"NVRM: Xid (PCI:0000:13:00): 31, pid=7, name=job, MMU Fault @ 0x{ADDRESS}",
            "0000:13:00.0",
            "Xid 31",
            "GPU_ERROR",
        ),
        ("NVRM: Xid (PCI:0000:13:00 GPU-I:05): 94, Contained", "0000:13:00.0", "Xid 94", "GPU_ERROR"),
        ("NVRM: GPU 0000:13:00.0: GPU has fallen off the bus.", "0000:13:00.0", "fallen", "GPU_ERROR"),
        ("NVRM: dma-buf attach failed: PCI topology not supported for dma-buf", None, "dma-buf", None),
        (
            f"DMAR: [DMA Write NO_PASID] Request device [14:00.0] fault addr 0x{ADDRESS}",
            "14:00.0",
            "IOMMU",
            None,
        ),
        (f"{MLX5}AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x002f address=0x{ADDRESS}]", NIC, "IOMMU", None),
        (
            f"AMD-Vi: Event logged [IO_PAGE_FAULT device=14:00.0 address=0x{ADDRESS}]",
            "14:00.0",
            "IOMMU",
            None,
        ),
        (f"arm-smmu-v3 {ADDRESS}.iommu: event 0x10 received:", None, "SMMU event 10", None),
        (
            f"{MLX5}PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible",
            NIC,
            "a fatal",
            "FATAL_PCIE_ERROR",
        ),
        (f"{MLX5}AER: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=", NIC, "not fatal", None),
        (f"{MLX5}PCIe Bus Error: severity=Corrected, type=Physical Layer", NIC, "corrected", None),
        (
            "pcieport 0000:12:01.0: DPC: containment event, status:0x1f03",
            "0000:12:01.0",
            "DPC",
            "FATAL_PCIE_ERROR",
        ),
    ],
)
def test_a_line_becomes_our_own_sentence_without_its_address(line, function, words, meaning):
    event = event_of(line)
    assert (event.function, event.meaning) == (function, Meaning[meaning or "NOTHING_MORE"])
    assert words in event.sentence
    assert ADDRESS not in repr(event)


def test_a_jobs_own_text_within_a_line_is_not_taken_for_the_drivers():
    assert event_of(f"audit: type=1400 name={MLX5}health recovery failed") is None


def test_the_log_gives_each_record_of_the_kernel_once_and_resumes_after_a_number(signals):
    assert isinstance(KernelLog(signals.tree.root).read(-1), NotHere)
    signals.log("NVRM: Xid (PCI:0000:13:00): 48, a", uptime=5)
    signals.log("NVRM: Xid (PCI:0000:13:00): 79, from user space", priority=11)
    log = KernelLog(signals.tree.root)
    first = log.read(-1)
    assert (first.is_backlog, [event.uptime for event in first.events]) == (True, [5])
    signals.log("NVRM: Xid (PCI:0000:13:00): 63, \x1b[2J\x00\xff")
    for reading in (log.read(first.sequence), KernelLog(signals.tree.root).read(first.sequence)):
        assert [event.sentence for event in reading.events] == ["The GPU's driver logged Xid 63."]
    assert (log.read(-1).events, log.read(-1).is_backlog) == ([], False)


def test_a_flood_is_taken_in_bounded_parts_and_hides_no_failure(signals, monkeypatch):
    monkeypatch.setattr(kernel_log, "_MOST_LINES", 2500)  # Each record here has two.
    for number in range(900):
        signals.log(f"NVRM: Xid (PCI:0000:13:00): {number}, a")
    signals.log(f"{MLX5}health recovery failed")
    signals.log("x" * 100_000)
    for _ in range(1000):
        signals.log("NVRM: Xid (PCI:0000:13:00): 13, a")
    log = KernelLog(signals.tree.root)
    first, second = log.read(-1), log.read(-1)
    assert len(first.events) == 257
    assert Meaning.FIRMWARE_FAILED in {event.meaning for event in first.events}
    assert first.events[-1].count + second.events[0].count == 1001
