"""Why ibv_reg_mr refuses GPU memory on a machine, and which calls a program can make instead.

The kernel offers an address to each peer-memory client. Whatever keeps a client from claiming it, the kernel then tries
to pin it as host memory, so every cause ends in the same EFAULT.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import RouteProblem, command, has_efa, quoted
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Gpu, Pair, has_worked
from gpurdma.model.vendors import AMD, NVIDIA

_ERRORS = {"EFAULT": '"Bad address" (EFAULT)', "EINVAL": '"Invalid argument" (EINVAL)'}
_SMALL_BAR1_MIB = 256
_DRIVERS_OF_DOCA = ("mlx5", "mlx4")

_DMABUF_CALLS = {
    NVIDIA.name: "export the memory with cuMemGetHandleForAddressRange(&fd, start, size, "
    "CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0), with start and size rounded out to the host's page size, "
    "and call ibv_reg_dmabuf_mr(pd, ptr - start, length, ptr, fd, access).",
    AMD.name: "export the memory with hsa_amd_portable_export_dmabuf(ptr, length, &fd, &offset), and call "
    "ibv_reg_dmabuf_mr(pd, offset, length, ptr, fd, access) with the offset that it gave. Nothing needs rounding.",
}
_DATA_DIRECT_CALLS = (
    "For Data Direct, export with CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE and call mlx5dv_reg_dmabuf_mr."
)
_MEMORY_THAT_IS_REFUSED = {
    NVIDIA.name: "it comes from cudaMallocManaged, from cudaMallocAsync, or from cuMemCreate without "
    "gpuDirectRDMACapable; the range runs past its allocation; or BAR1 is full",
    AMD.name: "it comes from hipMallocManaged, or the range runs past its allocation",
}


class _Cause(NamedTuple):
    clause: str
    step: str
    """What mends peer memory, as the rest of a sentence."""


def _loaded(machine: Machine, gpu: Gpu) -> list[str]:
    """Name the peer-memory modules of this GPU's vendor that are loaded, or else its clients."""
    modules = [name for name in gpu.maker.peer_modules if name in machine.host.loaded_modules]
    return modules or [
        name for name in gpu.maker.peer_clients if name in (machine.host.peer_memory_clients or [])
    ]


def _fix(machine: Machine, gpu: Gpu, step: str) -> str:
    """Put the calls for a dma-buf before the step that mends peer memory, where the probe has shown that they work."""
    calls = _DMABUF_CALLS.get(gpu.maker.name)
    if not (calls and machine.gpu_outcomes[gpu.pci]["dmabuf"].passed):
        return f"For peer memory, {step}"
    if any(pair.dmabuf and pair.dmabuf.mapping == "pcie" for pair in machine.rails[gpu.pci]):
        calls = f"{calls} {_DATA_DIRECT_CALLS}"
    return f"Use a dma-buf, which works here. In your own code, {calls} To keep ibv_reg_mr, {step}"


def not_loaded(problem: RouteProblem) -> str | None:
    """Claim a refusal on a machine that has no peer memory."""
    if problem.refused("peermem") and problem.error in _ERRORS and not _loaded(problem.machine, problem.gpu):
        return f"No peer-memory module is loaded, so ibv_reg_mr on GPU memory fails with {_ERRORS[problem.error]}."
    return None


def load_or_export(machine: Machine, devices: Sequence[str]) -> str:
    gpu = steps.gpus_among(machine, devices)[0]
    if gpu.maker is AMD:
        step = "install AMD's DKMS build of amdgpu, built against DOCA or MLNX_OFED."
    elif has_efa(machine):
        step = "run `modprobe efa_nv_peermem`, which comes with the EFA installer and is for NVIDIA's open module."
    else:
        step = (
            "run `modprobe nvidia-peermem`. It must be built against DOCA or MLNX_OFED: "
            "it cannot load on inbox RDMA drivers."
        )
    return _fix(machine, gpu, step)


def _cause(machine: Machine, gpu: Gpu, pair: Pair) -> _Cause:
    """Find why a loaded module has not claimed a GPU's memory, as far as the report tells the causes apart."""
    loaded = _loaded(machine, gpu)
    driver = machine.nic(pair).driver
    with_module = gpu.maker is NVIDIA
    rebuild = (
        f"rebuild {'the NVIDIA driver' if with_module else 'amdgpu'} against the DOCA or MLNX_OFED that runs."
    )
    bar1 = f"see with {command('nvidia-smi', '-q', '-d', 'MEMORY', '-i', gpu.pci)} whether BAR1 is full."
    is_other_makers = driver is not None and not driver.startswith(_DRIVERS_OF_DOCA)
    passing = machine.drivers_with_peer_memory
    if driver == "efa":
        if "efa_nv_peermem" not in loaded:
            return _Cause("EFA does not use that module", "run `modprobe efa_nv_peermem`.")
        return _Cause("the kernel's own efa driver has no peer memory", "install the EFA installer's driver.")
    if is_other_makers and not any(driver in drivers for drivers in passing.values()):
        return _Cause(
            f"its driver, {quoted(driver or '')}, does not ask that module",
            "install the NIC maker's own driver with its peer-memory module.",
        )
    if gpu.rdma_supported is False:
        return _Cause("the GPU's driver says that it has no peer memory", "use a GPU or a mode that has it.")
    if with_module and gpu.bar1_mib is not None and gpu.bar1_mib <= _SMALL_BAR1_MIB:
        return _Cause(
            f"the GPU's BAR1 has only {gpu.bar1_mib} MiB to map it in", f"{bar1} Resizable BAR gives it more."
        )
    if passing:
        if gpu.pci in passing:
            return _Cause("other NICs take the same memory", f"see {steps.kernel_log(machine, [pair.nic])}.")
        step = bar1 if with_module else f"see {steps.kernel_log(machine, [gpu.pci])}."
        return _Cause("the memory of other GPUs is taken", step)
    if loaded == ["nv_peer_mem"]:
        return _Cause(
            "that module is built apart from the driver, and must be built again for each",
            "run `rmmod nv_peer_mem` and `modprobe nvidia-peermem`, which comes with the driver.",
        )
    if machine.host.peer_memory_clients == []:
        return _Cause(
            "the kernel lists no peer-memory client",
            f"see with `modinfo ib_uverbs` that the RDMA drivers are DOCA's or MLNX_OFED's, and {rebuild}",
        )
    return _Cause("it did not claim the address, as when it was built for other RDMA drivers", rebuild)


def _refused_rail(machine: Machine, gpu: Gpu) -> Pair | None:
    refused = (pair for pair in machine.rails[gpu.pci] if pair.peermem and pair.peermem.error == "EFAULT")
    return next(refused, None)


def refused_though_loaded(problem: RouteProblem) -> str | None:
    """Claim a "Bad address" on a machine that has a peer-memory module."""
    loaded = _loaded(problem.machine, problem.gpu)
    if not (problem.refused("peermem") and problem.error == "EFAULT" and loaded and problem.pair):
        return None
    return (
        f"ibv_reg_mr on {problem.nic_name} fails with {_ERRORS['EFAULT']} for the memory of GPU {problem.gpu.pci}, "
        f"although {loaded[0]} is loaded: {_cause(problem.machine, problem.gpu, problem.pair).clause}."
    )


def mend_or_export(machine: Machine, devices: Sequence[str]) -> str | None:
    gpu = steps.gpus_among(machine, devices)[0]
    pair = _refused_rail(machine, gpu)
    return _fix(machine, gpu, _cause(machine, gpu, pair).step) if pair else None


def note_on_own_calls(machine: Machine) -> str | None:
    """Say why a program's own ibv_reg_mr may fail where the probe's did not, so that no finding speaks of it."""
    gpu = next((gpu for gpu in machine.gpus if machine.rails[gpu.pci]), None)
    if gpu is None or gpu.maker.name not in _DMABUF_CALLS:
        return None
    tried = [pair.peermem for pair in machine.rail_pairs if pair.peermem and pair.peermem.result != "skipped"]
    lead = 'If your own ibv_reg_mr fails with "Bad address":'
    if not tried:
        if gpu.maker is not NVIDIA or has_efa(machine) or _loaded(machine, gpu):
            return None
        return (
            f"{lead} No peer-memory module is loaded, and it needs one. Instead, {_DMABUF_CALLS[NVIDIA.name]}"
        )
    if not all(map(has_worked, tried)):
        return None
    of_cumemcreate = [pair.vmm.peermem for pair in machine.rail_pairs if pair.vmm and pair.vmm.peermem]
    if any(attempt.error == "EFAULT" for attempt in of_cumemcreate):
        return (
            f"{lead} Peer memory refuses memory from cuMemCreate here. Instead, {_DMABUF_CALLS[NVIDIA.name]}"
        )
    return (
        f"{lead} The probe's passes, so look at the memory. Either {_MEMORY_THAT_IS_REFUSED[gpu.maker.name]}."
    )
