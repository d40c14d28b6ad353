"""What a vendor asks for, of each rail of a node."""

from collections import defaultdict

from gpurdma.model.check import MOST_RECORDED_GPUS, RailRecord
from gpurdma.model.observations import Gpu, Observations


def records_of(report: Observations) -> dict[str, RailRecord]:
    """Describe the parts of each NIC in a report, by its name."""
    host = report.host
    gpus_of: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in report.known_gpus:
        for name in gpu.rail_names:
            gpus_of[name].append(gpu)
    records = {}
    for nic in report.known_nics:
        gpus = gpus_of[nic.name][:MOST_RECORDED_GPUS]
        records[nic.name] = RailRecord(
            pci=nic.pci,
            guid=nic.guid,
            serial=nic.serial,
            part_number=nic.part_number,
            slot=nic.slot,
            firmware=nic.firmware,
            driver=nic.driver,
            port_gbps=nic.gbps,
            gpus=[gpu.pci for gpu in gpus],
            gpu_serials=[gpu.serial or gpu.uuid or "-" for gpu in gpus],
            gpu_driver=gpus[0].driver if gpus else None,
            chassis_serial=host.serial,
            kernel=host.kernel,
            rdma_core=host.rdma_core,
            error_counters=nic.error_counters,
        )
    return records
