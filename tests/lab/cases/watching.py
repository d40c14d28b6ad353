"""What counters and the kernel log show."""

from gpurdma.model.watching import Watched
from tests.lab.reports import healthy


def watched(**seen):
    return healthy(8).but(watched=[Watched(nic="mlx5_3", **seen)])


FAULTS = {"LinkFlapping", "PcieErrors"}
CASES = {
    "a link that keeps dropping": (watched(flapping=True), "dmabuf LinkFlapping:w"),
    "a fatal PCIe error": (watched(fatal_pcie_error="0000:42:01.0"), "dmabuf PcieErrors:w"),
    "firmware that did not recover": (watched(firmware_failed=True), "dmabuf NicFaulty:w"),
    "symbol errors that grow": (watched(growing_counter="symbol_error"), "dmabuf LinkErrors:w"),
    "a counter at its maximum": (watched(saturated_counter="symbol_error"), "dmabuf LinkErrors:w"),
}
