"""What advice depends on: the traits that a node may have, and the values that its settings need."""

from collections.abc import Mapping

from gpurdma.diagnosis.findings.registration import UNSUPPORTED
from gpurdma.diagnosis.findings.rule import has_data_direct, has_efa
from gpurdma.diagnosis.findings.warnings import gpus_sending_through_a_peer
from gpurdma.diagnosis.outcomes import TRANSFER_STAGES, Machine
from gpurdma.diagnosis.rails import shares_switch
from gpurdma.model.conclusions import Finding, Verdict
from gpurdma.model.observations import has_worked
from gpurdma.model.text import natural
from gpurdma.model.vendors import AMD, NVIDIA
from gpurdma.model.vocabulary import CAPABLE_PATHS

TRAITS = {
    NVIDIA.name: "the GPUs are NVIDIA's",
    AMD.name: "the GPUs are AMD's",
    "capable": "the node is capable",
    "dmabuf": "dma-buf passes",
    "dmabuf-only": "only dma-buf passes",
    "peermem-only": "only peer memory passes",
    "exports": "the GPU exports a dma-buf",
    "import-misleads": "the NIC knows dma-buf but fails with it",
    "import-breaks-late": "a dma-buf registers but its transfers fail",
    "via-cpu": "the farthest rail is at PHB or NODE",
    "between-cpus": "the farthest rail is at SYS",
    "virtual": "the topology is virtual",
    "grace": "the CPU is a Grace",
    "emerald-rapids": "the CPU is an Emerald Rapids",
    "epyc": "the CPU is AMD's",
    "mlx5": "the rails are mlx5",
    "roce": "the rails are RoCE",
    "rail-subnets": "the rails are in different subnets",
    "forced-class": "the rails' driver forces one traffic class",
    "efa": "the rails are EFA",
    "other-nic": "the rails are neither mlx5 nor EFA",
    "early-efa": "an EFA is of the first three generations",
    "stray-nics": "there are RDMA devices beside the rails",
    "gid": "all rails have their best GID at one index other than 0",
    "pkey": "all rails passed with one partition key other than the first",
    "strict-ordering": "a rail may not use relaxed ordering",
    "no-atomics": "a rail has no atomics",
    "no-srq": "a rail has no shared receive queues",
    "old-uname": "the kernel calls itself older than 5.12",
    "unmarked-peermem": "nvidia_peermem works without an entry under memory_peers",
    "no-rdma-attribute": "the driver denies GPUDirect RDMA",
    "no-peer-mapping": "the driver lacks PeerMappingOverride",
    "data-direct": "a rail uses Data Direct",
    "data-direct-fails": "Data Direct fails",
    "data-direct-unused": "the NICs with Data Direct are not the rails",
    "lacks-modules": "ib_umad or rdma_ucm is not loaded",
    "gdrdrv": "GDRCopy's driver is loaded",
}

_BROKEN_RAIL = {"RailPortDown", "RailMissing", "NicFaulty"}
_LONGEST_SETTING = 255
_EMERALD_RAPIDS = "GenuineIntel-6-207"
_EARLY_EFAS = ("1d0f:efa0", "1d0f:efa1", "1d0f:efa2")
_FIRST_KERNEL_WITH_DMABUF = (5, 12)


def _agreed(indexes: set[int | None]) -> str:
    """Give the number that all rails share, as one variable serves them all. 0 is every library's default."""
    if len(indexes) != 1:
        return ""
    [index] = indexes
    return str(index) if index else ""


def values(machine: Machine) -> dict[str, str]:
    """Work out the values that advice may quote. Each is empty where the node has none."""
    nics = [machine.nic(pair) for pair in machine.rail_pairs]
    names = {name for gpu in machine.gpus for name in gpu.rail_names} | {nic.name for nic in nics}
    rails = ",".join(sorted(names, key=natural))
    rail_ports = ",".join(name if ":" in name else f"{name}:1" for name in sorted(names, key=natural))
    return {
        "rails": rails if len(rail_ports) <= _LONGEST_SETTING else "",
        "rail_ports": rail_ports,
        "traffic_class": _agreed({nic.forced_traffic_class for nic in nics}),
        "gid": _agreed({nic.fabric_gid_index for nic in nics}),
        "pkey": _agreed({nic.pkey_index for nic in nics}),
        "modules": " and ".join(machine.host.unloaded_modules or []),
    }


def _of_layout(machine: Machine, verdict: Verdict, known: Mapping[str, str]) -> dict[str, object]:
    """Find the traits that come from where the rails lie, and that advice would route round."""
    far = {gpu.pci for gpu in machine.gpus if not all(map(shares_switch, machine.rails[gpu.pci]))}
    needs_cpu = far - gpus_sending_through_a_peer(machine)
    rails = set(known["rails"].split(","))
    active = [nic.name for nic in machine.nics.values() if nic.active and not nic.software]
    has_strays = not rails.issuperset(active) or machine.host.other_rdma_devices
    return {
        "via-cpu": needs_cpu and verdict.distance in ("PHB", "NODE"),
        "between-cpus": needs_cpu and verdict.distance == "SYS",
        "stray-nics": has_strays and known["rails"] and not machine.host.excluded_gpus,
    }


def _of_routes(machine: Machine, verdict: Verdict) -> dict[str, object]:
    """Find the traits that come from which routes pass, and how the others fail."""
    host = machine.host
    failures = [pair.dmabuf for pair in machine.rail_pairs if pair.dmabuf and pair.dmabuf.result == "failed"]
    clients = host.peer_memory_clients
    # Where the report does not say, it is worth a word only if peer memory is all that the node has.
    unmarked = not verdict.dmabuf if clients is None else set(NVIDIA.peer_clients).isdisjoint(clients)
    return {
        "capable": verdict.path in CAPABLE_PATHS,
        "dmabuf": verdict.dmabuf,
        "dmabuf-only": verdict.dmabuf and verdict.peermem is False,
        "peermem-only": verdict.peermem and verdict.dmabuf is False,
        "exports": any(has_worked(gpu.export) for gpu in machine.gpus),
        # These two errors are what libraries ask a NIC for at start-up, so they see them coming.
        "import-misleads": any(
            attempt.error not in (*UNSUPPORTED, "EPROTONOSUPPORT") for attempt in failures
        ),
        "import-breaks-late": any(attempt.stage in TRANSFER_STAGES for attempt in failures),
        "unmarked-peermem": verdict.peermem and "nvidia_peermem" in host.loaded_modules and unmarked,
    }


def _of_gpus(machine: Machine) -> dict[str, object]:
    """Find the traits of the GPUs and of the host that they are in."""
    host = machine.host
    return {
        **{gpu.maker.name: True for gpu in machine.gpus},
        "grace": any(gpu.on_grace for gpu in machine.gpus),
        "virtual": host.virtual_topology,
        "epyc": (host.cpu or "").startswith("AuthenticAMD"),
        "old-uname": host.kernel_version and host.kernel_version < _FIRST_KERNEL_WITH_DMABUF,
        "no-rdma-attribute": any(gpu.rdma_supported is False for gpu in machine.gpus),
        "no-peer-mapping": host.peer_mapping_override is False,
        "gdrdrv": "gdrdrv" in host.loaded_modules,
    }


def _of_rails(machine: Machine) -> dict[str, object]:
    """Find the traits of the NICs that are rails."""
    nics = [machine.nic(pair) for pair in machine.rail_pairs]
    drivers = {nic.driver for nic in nics if nic.driver and not nic.software}
    mlx5 = any(driver.startswith("mlx5") for driver in drivers)
    efa = has_efa(machine)
    strict_ordering = any(nic.relaxed_ordering is False for nic in nics)
    mapped_to_pcie = [pair for pair in machine.rail_pairs if pair.dmabuf and pair.dmabuf.mapping == "pcie"]
    return {
        "mlx5": mlx5,
        "efa": efa,
        "roce": any(nic.network == "roce" for nic in nics),
        "rail-subnets": len({nic.subnet for nic in nics if nic.subnet and nic.network == "roce"}) > 1,
        "no-srq": any(nic.shared_receive_queues is False for nic in nics),
        "other-nic": drivers and not mlx5 and not efa,
        "early-efa": any(nic.device_id in _EARLY_EFAS for nic in nics),
        "emerald-rapids": mlx5 and machine.host.cpu == _EMERALD_RAPIDS,
        "strict-ordering": mlx5 and strict_ordering and not machine.host.virtual_topology,
        "no-atomics": any(nic.atomics is False for nic in nics),
        "data-direct": any(machine.nic(pair).data_direct for pair in mapped_to_pcie),
        "data-direct-unused": has_data_direct(machine) and not all(nic.data_direct for nic in nics),
    }


def traits(machine: Machine, verdict: Verdict, findings: list[Finding], known: Mapping[str, str]) -> set[str]:
    """Name the traits that a node has. `known` is what `values` gives."""
    codes = {finding.code for finding in findings if finding.severity != "info"}
    holds = {
        **_of_routes(machine, verdict),
        **_of_gpus(machine),
        **_of_rails(machine),
        "gid": known["gid"],
        "pkey": known["pkey"],
        "forced-class": known["traffic_class"],
        "lacks-modules": known["modules"],
        "data-direct-fails": "DataDirectFailed" in codes and verdict.dmabuf is False,
    }
    # A setting that routes round a broken rail would hide the fault, so none is offered then.
    if codes.isdisjoint(_BROKEN_RAIL):
        holds |= _of_layout(machine, verdict, known)
    return {trait for trait in TRAITS if holds.get(trait)}
