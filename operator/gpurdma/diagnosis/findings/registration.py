"""GPU memory could not be exported or registered."""

import re
from collections.abc import Sequence

from gpurdma.diagnosis.findings import bad_address, steps
from gpurdma.diagnosis.findings.rule import (
    RouteProblem,
    Rule,
    gpus_concerned,
    nics_concerned,
    quoted,
)
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model import vocabulary as words
from gpurdma.model.vendors import AMD

_FIRST_RDMA_CORE = 34
_PINS_IN_VRAM_FROM = (6, 15)
_PROVIDER_GAINED_DMABUF = {
    **dict.fromkeys(("mlx5_core", "mlx5_ib"), 34),
    "efa": 38,
    **dict.fromkeys(("irdma", "ice", "i40e", "idpf"), 45),
    **dict.fromkeys(("bnxt_re", "bnxt_en"), 48),
    **dict.fromkeys(("mana", "mana_ib"), 57),
    **dict.fromkeys(("ionic", "ionic_rdma"), 61),
}
"""The first rdma-core with dma-buf, by the name of the NIC's kernel driver."""
UNSUPPORTED = ("EOPNOTSUPP", "ENOTSUP")


def _major(version: str | None) -> int | None:
    """Read the first number of a version."""
    found = re.match(r"[0-9]{1,6}", version or "")
    return int(found[0]) if found else None


def _driver_too_old(problem: RouteProblem) -> str | None:
    version = _major(problem.gpu.driver)
    first = problem.gpu.maker.first_dmabuf_driver
    too_old = problem.error == words.SYMBOL_MISSING or (version is not None and version < (first or 0))
    if not (problem.export_refused and too_old):
        return None
    if not first:
        return f"{problem.gpu.maker.library} is too old to export the memory of GPU {problem.gpu.pci} as a dma-buf."
    driver = f"Driver {problem.gpu.driver}" if problem.gpu.driver else "The driver"
    return f"{driver} is too old to export the memory of GPU {problem.gpu.pci} as a dma-buf."


def _renew_driver(machine: Machine, devices: Sequence[str]) -> str:
    vendor = steps.gpus_among(machine, devices)[0].maker
    if vendor is AMD:
        return "Run the probe, and your jobs, on ROCm 5.6 or later."
    return (
        f"Install {vendor.title} driver {vendor.first_dmabuf_driver} or later, with the open kernel module."
    )


def _proprietary(problem: RouteProblem) -> str | None:
    if problem.export_refused and problem.gpu.kernel_module == "proprietary":
        return (
            f"GPU {problem.gpu.pci} runs NVIDIA's proprietary kernel module, which cannot export a dma-buf."
        )
    return None


def _kernel_lacks_dmabuf(problem: RouteProblem) -> str | None:
    answers = [(problem.nic_name, problem.error)] if problem.refused("dmabuf") else []
    if problem.export_refused:
        # On such a kernel the GPU's driver refuses too, and only the NIC's answer tells why.
        answers = [
            (pair.nic, attempt.error or "")
            for pair in problem.machine.rails[problem.gpu.pci]
            for attempt in (pair.dmabuf, problem.machine.nic(pair).dmabuf_import)
            if attempt
        ]
    for nic, error in answers:
        if error == "EPROTONOSUPPORT":
            kernel = (
                f"kernel {quoted(problem.machine.host.kernel)}"
                if problem.machine.host.kernel
                else "the kernel"
            )
            return f"{nic} refused a dma-buf (EPROTONOSUPPORT): {kernel} cannot import one."
    return None


def _rdma_core_too_old(problem: RouteProblem) -> str | None:
    if not (problem.refused("dmabuf") and problem.nic):
        return None
    have = problem.machine.host.rdma_core
    needed = _PROVIDER_GAINED_DMABUF.get(problem.nic.driver or "", _FIRST_RDMA_CORE)
    version = _major(have)
    is_older = version is not None and version < needed
    lacks_the_call = version is not None and version < _FIRST_RDMA_CORE
    behind = lacks_the_call or (is_older and problem.error in UNSUPPORTED)
    if behind or problem.error == words.SYMBOL_MISSING:
        return (
            f"{problem.nic.name} needs rdma-core {needed} for dma-buf, "
            f"and the probe has {quoted(have or 'an older one')}."
        )
    return None


def _renew_rdma_core(machine: Machine, devices: Sequence[str]) -> str:
    drivers = [nic.driver or "" for nic in steps.nics_among(machine, devices)]
    needed = max(_PROVIDER_GAINED_DMABUF.get(driver, _FIRST_RDMA_CORE) for driver in ["", *drivers])
    return f"Run the probe, and your jobs, on rdma-core {needed} or later. The node itself may be able."


def _nic_lacks_dmabuf(problem: RouteProblem) -> str | None:
    if problem.refused("dmabuf") and problem.nic and problem.error in UNSUPPORTED:
        driver = f"its driver, {problem.nic.driver}," if problem.nic.driver else "its driver"
        return f"{problem.nic.name} refused a dma-buf (EOPNOTSUPP): {driver} cannot import one."
    return None


def _renew_nic_driver(machine: Machine, devices: Sequence[str]) -> str | None:
    driver = next((nic.driver for nic in steps.nics_among(machine, devices) if nic.driver), None)
    if driver is None:
        return None
    if driver not in _PROVIDER_GAINED_DMABUF:
        return f"Use peer memory: no release of {quoted(driver)} is known to import a dma-buf."
    if driver.startswith("mlx5"):
        return "Boot a kernel with CONFIG_INFINIBAND_ON_DEMAND_PAGING=y. If it has that, upgrade mlx5_ib."
    return f"Upgrade the kernel, or the vendor's build of {driver}. Until then, use peer memory."


def _no_p2pdma(problem: RouteProblem) -> str | None:
    refused = (
        problem.refused("dmabuf")
        and problem.gpu.maker.migrates_dmabuf
        and problem.machine.host.p2pdma is False
    )
    if problem.grounds.source == "placement" or refused:
        return (
            f"The kernel lacks PCI P2PDMA, so a dma-buf of GPU {problem.gpu.pci} can only lie in host memory."
        )
    return None


def _moved_to_host(problem: RouteProblem) -> str | None:
    if problem.error == words.MOVED_TO_HOST:
        return (
            f"The kernel moved the buffer of GPU {problem.gpu.pci} to host memory "
            f"when {problem.nic_name} registered it."
        )
    return None


def _keep_in_vram(machine: Machine, _: Sequence[str]) -> str:
    if (machine.host.kernel_version or (0, 0)) < _PINS_IN_VRAM_FROM:
        return "Boot kernel 6.15 or later, which lets a NIC pin a dma-buf in GPU memory."
    return "Put the GPU and the NIC under one PCIe switch, without ACS: the kernel denies peer access between them."


def _topology_refused(problem: RouteProblem) -> str | None:
    if problem.refused("dmabuf") and problem.error == "ENOTSUPP" and problem.gpu.maker.checks_topology:
        return (
            f"The driver of GPU {problem.gpu.pci} refused to let {problem.nic_name} attach to its memory "
            "(ENOTSUPP, 524)."
        )
    return None


def _allow_attachment(machine: Machine, _: Sequence[str]) -> str | None:
    if steps.in_virtual_machine(machine):
        return (
            "Ask the provider whether peer traffic is routed. "
            "If it is, load the module nvidia with NVreg_GrdmaPciTopoCheckOverride=1."
        )
    return None


DMABUF_RULES = [
    Rule(
        "GpuDriverTooOld",
        "The export was refused by a driver before 515, or the runtime lacks the call.",
        "Install NVIDIA driver 515 or later with the open kernel module, or ROCm 5.6 or later.",
        first_step=_renew_driver,
        cause=_driver_too_old,
        devices=gpus_concerned,
    ),
    Rule(
        "ProprietaryKernelModule",
        "The export was refused, and NVIDIA's kernel module is the proprietary one.",
        "Install the open kernel module (nvidia-open; Turing and later), or use peer memory.",
        cause=_proprietary,
        devices=gpus_concerned,
    ),
    Rule(
        "KernelLacksDmabuf",
        "The NIC answered EPROTONOSUPPORT: the kernel has no such method.",
        "Boot kernel 5.12 or later, or use peer memory.",
        cause=_kernel_lacks_dmabuf,
        devices=nics_concerned,
    ),
    Rule(
        "RdmaCoreTooOld",
        "The probe's rdma-core is older than the one in which this NIC's provider gained dma-buf.",
        "Run the probe, and your jobs, on a newer rdma-core. The node itself may be able.",
        first_step=_renew_rdma_core,
        cause=_rdma_core_too_old,
        devices=nics_concerned,
    ),
    Rule(
        "NicLacksDmabuf",
        "The NIC answered EOPNOTSUPP.",
        "Upgrade the NIC's kernel driver (mlx5 also needs CONFIG_INFINIBAND_ON_DEMAND_PAGING), or use peer memory.",
        first_step=_renew_nic_driver,
        cause=_nic_lacks_dmabuf,
        devices=nics_concerned,
    ),
    Rule(
        "KernelLacksP2pdma",
        "An AMD GPU on a kernel known to lack P2PDMA. Matching bytes do not count there.",
        "Boot a kernel with CONFIG_PCI_P2PDMA=y and, where it has the option, CONFIG_DMABUF_MOVE_NOTIFY=y.",
        cause=_no_p2pdma,
        devices=gpus_concerned,
    ),
    Rule(
        "BufferMovedToHost",
        "An AMD GPU's dma-buf left its memory at registration. Bytes would still match, at host memory's speed.",
        "Boot kernel 6.15 or later, which lets a NIC pin a dma-buf in GPU memory. If it moves there too, the kernel "
        "denies peer access between the two: put them under one PCIe switch.",
        first_step=_keep_in_vram,
        cause=_moved_to_host,
    ),
    Rule(
        "TopologyRefused",
        "NVIDIA's driver refused the NIC's attachment with errno 524.",
        "Put the GPU and the NIC under one PCIe switch. The kernel log says `dma-buf attach failed`; on a "
        "platform known to route peer traffic, NVreg_GrdmaPciTopoCheckOverride=1 lifts the check.",
        first_step=_allow_attachment,
        cause=_topology_refused,
    ),
]

PEERMEM_RULES = [
    Rule(
        "PeermemNotLoaded",
        '`ibv_reg_mr` refused GPU memory ("Bad address"), and no peer-memory module is loaded. Information where '
        "dma-buf works.",
        "Export the memory as a dma-buf, and call `ibv_reg_dmabuf_mr`. Or `modprobe nvidia-peermem` (AMD: the DKMS "
        "amdgpu). It needs DOCA or MLNX_OFED and must be built against them: it cannot load on inbox RDMA drivers.",
        cause=bad_address.not_loaded,
        first_step=bad_address.load_or_export,
        devices=gpus_concerned,
    ),
    Rule(
        "PeermemRefused",
        '`ibv_reg_mr` answered "Bad address" although a peer-memory module is loaded. Information where dma-buf works.',
        "Export the memory as a dma-buf, and call `ibv_reg_dmabuf_mr`. Or load the module that the NIC's driver uses, "
        "build it against the RDMA drivers that run, and see that the GPU's BAR1 has room.",
        cause=bad_address.refused_though_loaded,
        first_step=bad_address.mend_or_export,
    ),
]
