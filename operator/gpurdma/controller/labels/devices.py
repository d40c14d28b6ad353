"""Reads from a stored status which GPUs and NICs fail, and which are shown to work, for the device taints."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gpurdma.model.views import mapping, mappings, sequence, word
from gpurdma.model.vocabulary import CAPABLE_PATHS, ROUTES

DeviceKind = Literal["GPU", "NIC"]
KINDS: tuple[DeviceKind, ...] = ("GPU", "NIC")

_GPU_FAULTS = ("GpuLost", "GpuFaulty")
_NIC_FAULTS = (
    "RailPortDown",
    "NicFaulty",
    "LinkFlapping",
    "PcieErrors",
    "StreamFailed",
    "DataCorrupted",
    "FailedCheck",
)
"""The faults for which a job would fail on the NIC that they name. One that is only slow still passes."""


@dataclass(frozen=True, slots=True)
class FailingDevice:
    """A GPU or a NIC that fails. Its UUID is empty where the report has none."""

    pci: str
    uuid: str = ""
    kind: DeviceKind = "GPU"


def failing_devices(status: Mapping[str, Any]) -> tuple[FailingDevice, ...]:
    """Finds the GPUs and the NICs that fail for a cause of their own."""
    if status.get("healthy") is not False:
        return ()
    return (*_failing_gpus(status), *_failing_nics(status))


def passing_devices(status: Mapping[str, Any]) -> tuple[str, ...]:
    """Gives the PCI addresses of the GPUs that pass, and of the NICs that are up and have passed with a GPU."""
    passed = _nics_that_passed(status)
    gpus = [gpu for gpu in mappings(status.get("gpus")) if gpu.get("path") in CAPABLE_PATHS]
    nics = [
        nic for nic in mappings(status.get("nics")) if nic.get("active") and word(nic.get("name")) in passed
    ]
    return tuple(sys.intern(word(device.get("pci"))) for device in (*gpus, *nics))


def _named_by(status: Mapping[str, Any], codes: Collection[str]) -> set[str]:
    """Gives the devices that these faults concern."""
    faults = [finding for finding in mappings(status.get("findings")) if finding.get("fault") is True]
    return {
        word(device)
        for fault in faults
        if fault.get("code") in codes
        for device in sequence(fault.get("devices"))
    }


def _failing_gpus(status: Mapping[str, Any]) -> list[FailingDevice]:
    """Finds the failing GPUs. Where none passes, the cause is the node's, and only a lost or faulty one counts."""
    gpus = mappings(status.get("gpus"))
    one_passes = any(gpu.get("path") in CAPABLE_PATHS for gpu in gpus)
    broken = _named_by(status, _GPU_FAULTS)
    failing = []
    for gpu in gpus:
        pci = word(gpu.get("pci"))
        fails_alone = one_passes and gpu.get("path") == "none"
        if pci and (pci in broken or fails_alone):
            failing.append(FailingDevice(pci, word(gpu.get("uuid"))))
    return failing


def _failing_nics(status: Mapping[str, Any]) -> list[FailingDevice]:
    """Finds the failing NICs. Where none passes, only one that is lost or has a fault of its own counts."""
    names = _named_by(status, _NIC_FAULTS)
    if passed := _nics_that_passed(status):
        names |= _rails_that_failed(status) - passed
    failing = [
        nic
        for nic in mappings(status.get("nics"))
        if nic.get("lost") is True or word(nic.get("name")) in names
    ]
    addresses = {word(nic.get("pci")) for nic in failing} - {""}
    return [FailingDevice(pci, kind="NIC") for pci in sorted(addresses)]


def _attempts(pair: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [mapping(pair.get(route)) for route in ROUTES]


def _nics_that_passed(status: Mapping[str, Any]) -> set[str]:
    """Names the NICs that have passed with some GPU, in either way."""
    pairs = mappings(status.get("pairs"))
    return {
        word(pair.get("nic")) for pair in pairs if any(one.get("result") == "ok" for one in _attempts(pair))
    }


def _rails_that_failed(status: Mapping[str, Any]) -> set[str]:
    """Names the rails that have failed with a GPU that has a verdict, and is not broken itself."""
    broken = _named_by(status, _GPU_FAULTS)
    rails = {
        word(gpu.get("pci")): sequence(gpu.get("rails"))
        for gpu in mappings(status.get("gpus"))
        if gpu.get("path") != "unknown" and word(gpu.get("pci")) not in broken
    }
    failed = set()
    for pair in mappings(status.get("pairs")):
        # A loopback that does not connect shows nothing, and registration alone may pass.
        has_failed = any(
            one.get("result") == "failed" and one.get("stage") != "connect" for one in _attempts(pair)
        )
        if has_failed and pair.get("nic") in rails.get(word(pair.get("gpu")), []):
            failed.add(word(pair.get("nic")))
    return failed
