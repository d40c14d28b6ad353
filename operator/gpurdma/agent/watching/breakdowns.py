"""Fatal PCIe errors and failed firmware. Each is a fault of its rail until a probe passes there."""

from datetime import datetime
from typing import Final

from gpurdma.agent.watching.memory import TIME_TO_RECOVER, RailRecord
from gpurdma.agent.watching.readings import Meaning
from gpurdma.model.observations import Observations

FIRST_PROBE_SECONDS: Final = 60
"""The kernel resets a device after such an error, and a probe should not get in its way."""


def with_firmware_news(record: RailRecord, meaning: Meaning, now: datetime) -> RailRecord:
    """Follow a NIC's firmware through a failure. A recovery that comes late still needs a probe to confirm it."""
    fails_at = record.firmware_fails_at
    if meaning is Meaning.FIRMWARE_FAILING:
        fails_at = fails_at or now + TIME_TO_RECOVER
    elif meaning is Meaning.FIRMWARE_FAILED:
        fails_at = min(fails_at or now, now)
    elif meaning is Meaning.FIRMWARE_RECOVERED and not firmware_has_failed(record, now):
        fails_at = None
    return record.but(firmware_fails_at=fails_at)


def firmware_has_failed(record: RailRecord, now: datetime) -> bool:
    return record.firmware_fails_at is not None and now >= record.firmware_fails_at


def is_broken(record: RailRecord, now: datetime) -> bool:
    return record.fatal_pcie_error is not None or firmware_has_failed(record, now)


def mended(record: RailRecord) -> RailRecord:
    return record.but(fatal_pcie_error=None, firmware_fails_at=None)


def probe_results(fresh: Observations) -> dict[str, bool]:
    """Say of each NIC that a probe tried whether it passed: its control, and each GPU that could be opened with it."""
    controls = {nic.name: nic.control for nic in fresh.known_nics}
    results = {
        name: control.result == "ok"
        for name, control in controls.items()
        if control and control.result != "skipped"
    }
    for pair in fresh.known_pairs:
        attempts = [attempt for attempt in (pair.dmabuf, pair.peermem) if attempt]
        # Memory that was not registered has sent nothing over PCIe.
        transfers = [attempt for attempt in attempts if attempt.stage in ("write", "read", "compare")]
        if transfers and not any(attempt.result == "ok" for attempt in transfers):
            results[pair.nic] = False
    return results
