"""The hardware is missing, down or unable."""

from collections.abc import Iterator

from gpurdma.diagnosis.findings.rule import Notice, RouteProblem, Rule, gpus_concerned, quoted
from gpurdma.diagnosis.outcomes import TRANSFER_STAGES, Machine
from gpurdma.diagnosis.rails import remoteness, shares_switch
from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Gpu


def _no_gpu(machine: Machine) -> Iterator[Notice]:
    if machine.observed.gpus != [] or machine.host.excluded_gpus or machine.host.unreadable_functions:
        return
    if given_away := machine.host.vfio_gpus:
        yield Notice("error", "Every GPU is bound to vfio, for virtual machines.", given_away)
    else:
        yield Notice("error", "This node has no GPU.")


def _vendor_unsupported(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and not problem.gpu.maker.runtime:
        return (
            f"GPU {problem.gpu.pci} is made by {problem.gpu.maker.title}, whose GPUs the probe cannot drive."
        )
    return None


def _no_rdma_device(machine: Machine) -> Iterator[Notice]:
    if machine.gpus and machine.observed.nics == []:
        yield Notice("error", "This node has no RDMA device.")


def _no_active_port(machine: Machine) -> Iterator[Notice]:
    if machine.gpus and machine.candidates and machine.without_port:
        flapping = any(nic.flapping for nic in machine.candidates)
        message = "No RDMA port stays up." if flapping else "No RDMA port is active."
        yield Notice("error", message, [nic.name for nic in machine.candidates])


def _software_only(problem: RouteProblem) -> str | None:
    if not (problem.refused() and problem.pair and problem.nic and problem.nic.software):
        return None
    attempts = [attempt for attempt in (problem.pair.dmabuf, problem.pair.peermem) if attempt]
    # ENOTSUPP comes from the GPU's driver, so the NIC got as far as asking it.
    if any(a.result == "ok" or a.stage in TRANSFER_STAGES or a.error == "ENOTSUPP" for a in attempts):
        return None
    return (
        f"{problem.nic.name} is a software RDMA device, which cannot register GPU memory ({problem.error})."
    )


def _rail_down(problem: RouteProblem) -> str | None:
    if problem.grounds.source != "port" or not problem.nic or problem.nic.lost:
        return None
    state = "keeps dropping, and counts as down until it has stayed up" if problem.nic.flapping else "is down"
    return f"{problem.nic.name}, a rail of GPU {problem.gpu.pci}, {state}."


def _better_port_down(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        rail = min(machine.rails[gpu.pci], key=remoteness, default=None)
        if rail is None or shares_switch(rail) or machine.nic(rail).hidden:
            continue
        for pair in machine.missed_ports(gpu):
            if remoteness(pair) < remoteness(rail):
                message = f"{pair.nic} is down, so GPU {gpu.pci} uses {rail.nic}, which is farther."
                yield Notice("warning", message, [gpu.pci, pair.nic])


def _with_model(gpu: Gpu) -> str:
    """Name a GPU with its model, where that is known."""
    return f"GPU {gpu.pci} ({quoted(gpu.name)})" if gpu.name else f"GPU {gpu.pci}"


def _gpu_unsupported(problem: RouteProblem) -> str | None:
    if problem.error == words.NOT_VRAM:
        return (
            f"{_with_model(problem.gpu)} offers only host memory, which shows nothing about GPUDirect RDMA."
        )
    if not (problem.export_refused or problem.refused()):
        return None
    if any(outcome.passed for outcome in problem.machine.gpu_outcomes[problem.gpu.pci].values()):
        return None
    if problem.gpu.integrated:
        return f"{_with_model(problem.gpu)} is integrated, and PCIe devices cannot reach its allocations."
    if problem.gpu.rdma_supported is False and not problem.gpu.dmabuf_supported:
        return f"{_with_model(problem.gpu)} was refused, and its driver says that it has no GPUDirect RDMA."
    return None


RULES = [
    Rule(
        "GpuVendorUnsupported",
        "The node's only GPUs are of a vendor that the probe cannot drive, such as Intel.",
        "Nothing is known to be wrong. Test GPUDirect RDMA with the vendor's own tools.",
        cause=_vendor_unsupported,
        devices=gpus_concerned,
    ),
    Rule(
        "NoGpu",
        "The node has no GPU, or has given them all to virtual machines.",
        "Nothing, on a CPU node. Otherwise check that lspci lists the GPU and that it is not bound to vfio-pci.",
        notices=_no_gpu,
    ),
    Rule(
        "NoRdmaDevice",
        "The node has a GPU and no RDMA device.",
        "If the node has an RDMA NIC, load its RDMA driver (mlx5_ib, efa, bnxt_re, irdma) and ib_uverbs. "
        "In a cloud, choose an instance type with RDMA and attach the adapter.",
        notices=_no_rdma_device,
    ),
    Rule(
        "NoActivePort",
        "Every RDMA port is down.",
        "Check cables and switch ports with `rdma link`. InfiniBand needs a subnet manager, and its VFs need "
        "one with virtualization on and GUIDs of their own. RoCE needs its network interface up.",
        notices=_no_active_port,
    ),
    Rule(
        "RailPortDown",
        "A rail is down. As a warning: a GPU has no NIC on its switch, and a nearer one than its rail is down.",
        "Reseat its cable, and check its switch port. If it stays down, replace the cable and its transceivers. "
        "`kubectl gpurdma reprobe NODE --relearn` accepts a port that was unplugged on purpose, and "
        "--nic '^NAME' (the chart's agent.nics) leaves one out for good.",
        cause=_rail_down,
        notices=_better_port_down,
        fault=True,
        settles_after_boot=True,
    ),
    Rule(
        "GpuUnsupported",
        "The GPU was refused, and is integrated or has no GPUDirect RDMA by its driver's word.",
        "Register host memory instead (cudaHostAlloc, hipHostMalloc), or use a data-centre or professional GPU.",
        cause=_gpu_unsupported,
        devices=gpus_concerned,
    ),
    Rule(
        "SoftwareRdmaOnly",
        "The only RDMA devices are software ones (rxe, siw), and they refused GPU memory.",
        "Use a hardware RDMA NIC.",
        cause=_software_only,
    ),
]
