"""What a probe has shown against a pair, and what neither a reboot nor a new driver takes back.

Wrong bytes come and go, so a good retry shows nothing. They end with a pass after something has changed that could
have caused them, or with `verify`. A stream that was slow or failed stands until the rail has been timed again.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpurdma.agent.identity import DeviceId, gpu_id, match
from gpurdma.agent.memory import BootMemory, PairFault, without_outdated_rate
from gpurdma.diagnosis import bandwidth, breakage
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.resource import Status

PairName = tuple[str, str]
"""A GPU's address and a NIC's name."""


class _Known(NamedTuple):
    """A pair of the last look, with its two devices."""

    gpu: Gpu
    port: DeviceId
    nic: Nic
    pair: Pair

    @property
    def name(self) -> PairName:
        return self.gpu.pci, self.nic.name


def _known_pairs(boot: BootMemory) -> Iterator[_Known]:
    nics = {record.id: record.seen for record in boot.nics}
    for gpu in boot.gpus:
        for record in gpu.pairs:
            if record.nic in nics:
                yield _Known(gpu.seen, record.nic, nics[record.nic], record.seen)


def _placed(faults: Sequence[PairFault], boot: BootMemory) -> dict[PairName, PairFault]:
    """Find the pair of the last look that each fault is about. A new part in an old one's place has its faults."""
    if not faults:
        return {}
    gpus = match([gpu_id(record.seen) for record in boot.gpus], {fault.gpu for fault in faults})
    ports = match([record.id for record in boot.nics], {fault.nic for fault in faults})
    by_devices = {(fault.gpu, fault.nic): fault for fault in faults}
    placed = {}
    for known in _known_pairs(boot):
        gpu = gpus.get(gpu_id(known.gpu))
        port = ports.get(known.port)
        if gpu and port and (fault := by_devices.get((gpu, port))):
            placed[known.name] = fault
    return placed


def _setup(known: _Known, boot: BootMemory, driver_versions: Mapping[str, str | None]) -> dict[str, str]:
    """Describe all that could make a pair's bytes arrive wrong, as far as it is known."""
    redirecting = known.pair.acs_redirect
    setup = {
        "gpu": known.gpu.uuid,
        "gpuDriver": known.gpu.driver,
        "gpuModule": known.gpu.kernel_module,
        "nic": known.port.unique,
        "nicDriver": driver_versions.get(known.nic.driver or ""),
        "nicFirmware": known.nic.firmware,
        "kernel": boot.host.kernel,
        "iommu": known.nic.iommu,
        "acs": None if redirecting is None else str(bool(redirecting)),
    }
    return {name: value for name, value in setup.items() if value is not None}


def applied(faults: Sequence[PairFault], boot: BootMemory) -> list[Pair]:
    """Give the pairs of the last look, each with its lasting faults."""
    placed = _placed(faults, boot)
    pairs = []
    for known in _known_pairs(boot):
        fault = placed.get(known.name) or PairFault(gpu=gpu_id(known.gpu), nic=known.port)
        pair = known.pair.but(wrong_bytes=fault.wrong_bytes or None)
        if fault.slow and not pair.bandwidth:
            pair = without_outdated_rate(pair.but(bandwidth=fault.slow), known.nic)
        pairs.append(pair)
    return pairs


def after_probe(
    faults: Sequence[PairFault], boot: BootMemory, fresh: Status, driver_versions: Mapping[str, str | None]
) -> list[PairFault]:
    """Note the wrong bytes that a probe has seen, and end those that its passes show to be mended."""
    probed = Machine(fresh)
    placed = _placed(faults, boot)
    changed = {}
    for known in _known_pairs(boot):
        tried = probed.pairs.get(known.gpu.pci, {}).get(known.nic.name)
        if tried is None:
            continue
        identified = next((gpu for gpu in probed.gpus if gpu.pci == known.gpu.pci and gpu.uuid), known.gpu)
        setup = _setup(known._replace(gpu=known.gpu.but(uuid=identified.uuid)), boot, driver_versions)
        fault = placed.get(known.name) or PairFault(gpu=gpu_id(identified), nic=known.port)
        if routes := breakage.wrong_bytes(probed.nic(tried), tried):
            wrong_bytes = sorted({*fault.wrong_bytes, *routes})
            changed[known.name] = fault.but(wrong_bytes=wrong_bytes, setup=setup, has_passed=False)
        elif fault.wrong_bytes and tried.moved_bytes:
            is_mended = any(setup.get(name, value) != value for name, value in fault.setup.items())
            changed[known.name] = fault.but(
                wrong_bytes=[] if is_mended else fault.wrong_bytes, has_passed=True
            )
    return _replaced(faults, placed, changed)


def with_slow_rails(faults: Sequence[PairFault], boot: BootMemory, observed: Status) -> list[PairFault]:
    """Keep the last stream of each pair that it speaks against, and drop that of each which has been timed well."""
    shared = [pair for pair in observed.known_pairs if pair.bandwidth and pair.bandwidth.together]
    slow = {(pair.gpu, pair.nic) for pair in [*bandwidth.slow_rails(observed), *shared]}
    placed = _placed(faults, boot)
    changed = {}
    for known in _known_pairs(boot):
        if known.pair.bandwidth:
            fault = placed.get(known.name) or PairFault(gpu=gpu_id(known.gpu), nic=known.port)
            changed[known.name] = fault.but(slow=known.pair.bandwidth if known.name in slow else None)
    return _replaced(faults, placed, changed)


def without_rates(faults: Sequence[PairFault]) -> list[PairFault]:
    return [fault.but(slow=None) for fault in faults if fault.wrong_bytes]


def cleared(faults: Sequence[PairFault], *, force: bool) -> list[PairFault]:
    """End the wrong bytes of the pairs that have passed since, or with `force` of all."""
    mended = [fault.but(wrong_bytes=[]) if force or fault.has_passed else fault for fault in faults]
    return [fault for fault in mended if fault.wrong_bytes or fault.slow]


def _replaced(
    faults: Sequence[PairFault], placed: Mapping[PairName, PairFault], changed: Mapping[PairName, PairFault]
) -> list[PairFault]:
    """Put the changed faults in place of the earlier ones, and drop those of which nothing is left."""
    outdated = [placed[name] for name in changed if name in placed]
    kept = [fault for fault in faults if fault not in outdated]
    return [fault for fault in [*kept, *changed.values()] if fault.wrong_bytes or fault.slow]
