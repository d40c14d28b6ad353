"""Probes that fail, and devices that are broken."""

from gpurdma.model.expectations import Expect
from gpurdma.model.observations import Attempt, Attempts
from gpurdma.model.task import FailedCheck
from tests.lab.reports import MOVED, REGISTERED, SKIPPED, changed, failed, healthy

NO_EXPORT = failed("export", "CUDA_ERROR_NOT_SUPPORTED")
BAD_ADDRESS = failed("register", "EFAULT")
NO_PEERMEM = {"modules": [], "peer_memory_clients": []}
AMD = {"vendor": "amd", "kernel_module": None, "driver": "6.12.12", "rdma_supported": None}


def node(**changes):
    return changed(healthy(8), **changes)


def both(attempt, **more):
    return {"dmabuf": attempt, "peermem": attempt, **more}


def gpu_fails(attempt, **gpu):
    return node(gpu={"export": attempt, **gpu}, pair=both(SKIPPED))


def control_fails(attempt, then=SKIPPED, **changes):
    return node(nic={"control": attempt}, pair=both(then), **changes)


def no_export(export=NO_EXPORT, nic=None, peermem=MOVED, host=None, **gpu):
    return node(
        host=host, gpu={"export": export, **gpu}, nic=nic, pair={"dmabuf": SKIPPED, "peermem": peermem}
    )


def dmabuf_refused(error, **changes):
    return node(pair={"dmabuf": failed("register", error)}, **changes)


def left_alone(reason):
    return Attempt(result="skipped", error=reason)


DROPPED = failed("compare", "Mismatch")
PROTECTION = failed("write", "IBV_WC_LOC_PROT_ERR")
OLD_KERNEL = {"dmabuf_import": failed("register", "EPROTONOSUPPORT")}
TRANSLATING = {"iommu": "translating"}
DATA_DIRECT = {"data_direct": "0000:15:00.0"}
BRIDGES = ["0000:12:00.0"]

FAULTS = {
    *("GpuLost", "GpuFaulty", "NicFaulty", "RailPortDown", "RebootRequired", "IommuPassthrough"),
    *("DataCorrupted", "AcsRedirect", "NotAsExpected", "FailedCheck"),
}
CASES = {
    "healthy": (node(), "dmabuf"),
    "translation with passing transfers": (node(nic=TRANSLATING), "dmabuf"),
    "no GPU, and so no matter that there is no NIC": (node().but(gpus=[], nics=[], pairs=[]), "none NoGpu:e"),
    "no NIC": (node(gpu={"rails": []}).but(nics=[], pairs=[]), "none NoRdmaDevice:e"),
    "no NIC, and no driver either": (
        gpu_fails(failed("load", "LibraryMissing"), rails=[]).but(nics=[], pairs=[]),
        "none NoRdmaDevice:e GpuDriverUnavailable:w",
    ),
    "VFs that no subnet manager brought up": (
        node(gpu={"rails": []}, nic={"active": False}).but(pairs=[]),
        "none NoActivePort:e",
    ),
    "blamed by a check": (
        node().but(
            failed_check=FailedCheck(check="rack-9", mode="reach", code="MtuMismatch", devices=["mlx5_3"])
        ),
        "dmabuf FailedCheck:w",
    ),
    "one rail died": (node(nic={"active": False}, only=2), "partial RailPortDown:e"),
    "soft-RoCE beside an AMD card": (
        node(
            host=NO_PEERMEM,
            gpu=AMD,
            nic={"driver": "rxe", **TRANSLATING},
            pair={"dmabuf": failed("register", "EOPNOTSUPP"), "peermem": failed("register", "EINVAL")},
        ),
        "none SoftwareRdmaOnly:e",
    ),
    "an integrated GPU": (
        no_export(peermem=BAD_ADDRESS, host=NO_PEERMEM, integrated=True),
        "none GpuUnsupported:e",
    ),
    "a consumer card, on which the open module would not help": (
        no_export(
            peermem=BAD_ADDRESS, kernel_module="proprietary", rdma_supported=False, dmabuf_supported=False
        ),
        "none GpuUnsupported:e",
    ),
    "host memory mapped into an AMD GPU": (
        gpu_fails(failed("allocate", "NotVram"), **AMD),
        "none GpuUnsupported:e",
    ),
    "no libcuda": (gpu_fails(failed("load", "LibraryMissing")), "unknown GpuDriverUnavailable:e"),
    "nouveau": (
        gpu_fails(failed("init", "CUDA_ERROR_NO_DEVICE"), bound_to="nouveau"),
        "unknown GpuDriverUnavailable:e",
    ),
    "no /dev/kfd": (
        gpu_fails(failed("init", "HSA_STATUS_ERROR_OUT_OF_RESOURCES"), **AMD),
        "unknown GpuDriverUnavailable:e",
    ),
    "an image's own libcuda": (
        gpu_fails(failed("init", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")),
        "unknown GpuDriverMismatch:e",
    ),
    "NVSwitches not set up": (
        gpu_fails(failed("init", "CUDA_ERROR_SYSTEM_NOT_READY")),
        "unknown FabricManagerNotReady:e",
    ),
    "GPUs not given to the pod": (gpu_fails(failed("init", "CUDA_ERROR_NO_DEVICE")), "unknown GpuHidden:e"),
    "an AMD GPU newer than the runtime": (
        gpu_fails(failed("init", "NoHsaAgent"), **AMD),
        "unknown GpuRuntimeTooOld:e",
    ),
    "a provider that cannot make a queue pair": (
        changed(control_fails(failed("open", "EOPNOTSUPP")), nic={"driver": "bnxt_en"}),
        "unknown RdmaProviderMismatch:e",
    ),
    "an integrated GPU has no place to be moved to": (
        changed(no_export(peermem=BAD_ADDRESS, integrated=True), pair={"distance": "NODE"}),
        "none GpuUnsupported:e",
    ),
    "a job": (gpu_fails(left_alone("GpuBusy"), busy=True), "unknown GpuBusy:i"),
    "a job that came first": (gpu_fails(failed("init", "CUDA_ERROR_OUT_OF_MEMORY")), "unknown GpuBusy:e"),
    "a job that holds BAR1": (
        node(gpu={"busy": True}, pair=both(failed("register", "ENOMEM"))),
        "unknown GpuBusy:i",
    ),
    "MIG, all taken": (gpu_fails(left_alone("MigUnavailable")), "unknown MigUnavailable:e"),
    "no /dev/infiniband": (control_fails(failed("open", "ENOENT")), "unknown RdmaDevicesHidden:e"),
    "an image older than the NIC's driver": (
        control_fails(failed("open", "NoProvider")),
        "unknown RdmaProviderMismatch:e",
    ),
    "no pyverbs": (control_fails(failed("load", "LibraryMissing")), "unknown PyverbsMissing:e"),
    "64 KiB of memlock": (
        control_fails(failed("register", "ENOMEM"), host={"memlock_bytes": 65536}),
        "unknown MemlockTooLow:e",
    ),
    "memlock that stops a queue, which is no ground to accept registration": (
        control_fails(failed("connect", "ENOMEM"), REGISTERED, host={"memlock_bytes": 524288}),
        "unknown MemlockTooLow:e",
    ),
    "memlock that hides peer memory's answer": (
        no_export(
            peermem=failed("register", "ENOMEM"), host={"memlock_bytes": 65536}, kernel_module="proprietary"
        ),
        "unknown MemlockTooLow:e ProprietaryKernelModule:e",
    ),
    "a hang": (gpu_fails(failed("init", "Timeout")), "unknown ProbeTimeout:e"),
    "a crash in the export": (no_export(failed("export", "SIGSEGV")), "peermem ProbeCrashed:w"),
    "a crash, and the rest never tried": (
        node(pair={"dmabuf": failed("register", "SIGBUS"), "peermem": SKIPPED}),
        "unknown ProbeCrashed:e",
    ),
    "never tried": (node(pair=both(None), only=0), "unknown NotProbed:e"),
    "the proprietary module": (no_export(kernel_module="proprietary"), "peermem ProprietaryKernelModule:w"),
    "the proprietary module, on a kernel that would refuse too": (
        no_export(nic=OLD_KERNEL, kernel_module="proprietary"),
        "peermem ProprietaryKernelModule:w KernelLacksDmabuf:w",
    ),
    "the open module on an old kernel": (no_export(nic=OLD_KERNEL), "peermem KernelLacksDmabuf:w"),
    "an old kernel": (dmabuf_refused("EPROTONOSUPPORT"), "peermem KernelLacksDmabuf:w"),
    "driver 470": (no_export(kernel_module="proprietary", driver="470.256.02"), "peermem GpuDriverTooOld:w"),
    "ROCm 5.4": (no_export(failed("export", "SymbolMissing"), **AMD), "peermem GpuDriverTooOld:w"),
    "a NIC driver without dma-buf": (dmabuf_refused("EOPNOTSUPP"), "peermem NicLacksDmabuf:w"),
    "a provider that gained it later": (
        dmabuf_refused("EOPNOTSUPP", host={"rdma_core": "44.0"}, nic={"driver": "bnxt_en"}),
        "peermem RdmaCoreTooOld:w",
    ),
    "a provider that has it": (
        dmabuf_refused("EOPNOTSUPP", host={"rdma_core": "48.0"}, nic={"driver": "bnxt_en"}),
        "peermem NicLacksDmabuf:w",
    ),
    "no such verb": (dmabuf_refused("SymbolMissing", host={"rdma_core": "33.2"}), "peermem RdmaCoreTooOld:w"),
    "AMD bytes that match without P2PDMA": (
        node(host={"p2pdma": False}, gpu=AMD),
        "peermem KernelLacksP2pdma:w",
    ),
    "AMD with a config that cannot be read": (node(host={"p2pdma": None}, gpu=AMD), "dmabuf"),
    "an attachment refused": (dmabuf_refused("ENOTSUPP"), "peermem TopologyRefused:w"),
    "inbox drivers": (node(host=NO_PEERMEM, pair={"peermem": BAD_ADDRESS}), "dmabuf PeermemNotLoaded:i"),
    "neither": (
        no_export(peermem=BAD_ADDRESS, host=NO_PEERMEM, kernel_module="proprietary"),
        "none ProprietaryKernelModule:e PeermemNotLoaded:e",
    ),
    "a loaded module that refuses": (node(pair={"peermem": BAD_ADDRESS}), "dmabuf PeermemRefused:i"),
    "ACS, and transfers fail": (
        node(nic=TRANSLATING, pair=both(PROTECTION, acs_redirect=BRIDGES)),
        "none AcsRedirect:e",
    ),
    "ACS, and transfers pass": (node(pair={"acs_redirect": BRIDGES}), "dmabuf AcsRedirect:w"),
    "ACS on root ports, with no switch to use": (
        node(pair={"acs_redirect": BRIDGES, "distance": "PHB"}),
        "dmabuf",
    ),
    "writes dropped by the IOMMU": (
        node(nic=TRANSLATING, pair=both(DROPPED)),
        "none IommuTranslation:e DataCorrupted:w",
    ),
    "a file in sysfs that hangs": (node(host={"stalled_files": ["/sys/a"]}), "dmabuf SysfsStalled:w"),
    "a report that was refused": (node().but(refusal="it is invalid"), "dmabuf ReportRefused:w"),
    "a driver that asks for a reboot": (
        gpu_fails(left_alone("GpuFaulty"), needs_reboot=True),
        "none RebootRequired:e",
    ),
    "passthrough on a Grace with Linux 6.8": (
        gpu_fails(failed("init", "CUDA_ERROR_DEVICE_UNAVAILABLE"), coherent=True),
        "unknown IommuPassthrough:e",
    ),
    "an agent with no kubelet to ask": (
        node(host={"kubelet_asked": False, "gpu_access": "default"}),
        "dmabuf KubeletNotAsked:i",
    ),
    "translation is cleared by the other route": (
        node(nic=TRANSLATING, pair={"dmabuf": DROPPED}),
        "peermem DataCorrupted:w",
    ),
    "reads fail": (
        node(nic=TRANSLATING, pair=both(failed("read", "IBV_WC_REM_OP_ERR"))),
        "none PeerReadsFail:e",
    ),
    "corruption": (node(pair=both(DROPPED)), "none DataCorrupted:e"),
    "corruption on the route that is not needed": (node(pair={"peermem": DROPPED}), "dmabuf DataCorrupted:w"),
    "an errno of no known cause": (node(pair=both(failed("register", "EIO"))), "none RegistrationFailed:e"),
    "an export refused for no known cause": (no_export(), "peermem RegistrationFailed:w"),
    "unreadable ACS is not guessed at": (
        node(pair=both(PROTECTION, acs_redirect=None)),
        "none TransferFailed:e",
    ),
    "the GPU's own copy fails": (
        node(pair=both(failed("compare", "CUDA_ERROR_UNKNOWN"))),
        "unknown TransferFailed:e",
    ),
    "no address to connect to": (
        control_fails(failed("connect", "NoGid"), REGISTERED),
        "unknown LoopbackUnavailable:e",
    ),
    "the same, where registration is accepted": (
        control_fails(failed("connect", "NoGid"), REGISTERED).but(accept_registration=True),
        "dmabuf LoopbackUnavailable:w",
    ),
    "an EFA whose security group blocks it": (
        node(nic={"driver": "efa", "control": failed("write", "NoCompletion")}, pair=both(REGISTERED)),
        "unknown LoopbackUnavailable:e",
    ),
    "an EFA without its peer-memory module": (
        node(host=NO_PEERMEM, nic={"driver": "efa"}, pair={"peermem": BAD_ADDRESS}),
        "dmabuf PeermemNotLoaded:i",
    ),
    "a NIC that cannot make a queue": (control_fails(failed("open", "ENOMEM")), "none NicFaulty:e"),
    "a control that cannot connect shows no fault of the NIC": (
        control_fails(failed("connect", "ENOMEM"), REGISTERED),
        "unknown LoopbackUnavailable:e",
    ),
    "a NIC that cannot make a queue is a fault where registration is accepted, too": (
        control_fails(failed("open", "EIO"), REGISTERED).but(accept_registration=True),
        "dmabuf NicFaulty:w LoopbackUnavailable:w",
    ),
    "a NIC that has no reliable connections is built that way": (
        control_fails(failed("open", "EOPNOTSUPP")),
        "unknown LoopbackUnavailable:e",
    ),
    "crashed firmware": (node(nic={"active": None, "port_error": "ENXIO"}, only=0), "partial NicFaulty:e"),
    "a state that we may not read": (
        node(nic={"active": None, "port_error": "EACCES"}, only=0),
        "unknown SysfsUnreadable:e",
    ),
    "a port that a CNI handed back": (
        node(nic={"active": False, "admin_down": True}, only=0),
        "dmabuf PortAdminDown:i",
    ),
    "uncorrectable ECC": (gpu_fails(failed("init", "CUDA_ERROR_ECC_UNCORRECTABLE")), "none GpuFaulty:e"),
    "ECC errors on a GPU that passed": (node(gpu={"ecc_errors": 2}, only=0), "partial GpuFaulty:e"),
    "a busy GPU that needs a reset": (
        gpu_fails(left_alone("GpuBusy"), busy=True, needs_reset=True),
        "none GpuFaulty:e",
    ),
    "idle, shared and refusing": (
        gpu_fails(failed("init", "CUDA_ERROR_DEVICE_UNAVAILABLE"), exclusive=False),
        "none GpuFaulty:e",
    ),
    "exclusive and refusing": (
        gpu_fails(failed("init", "CUDA_ERROR_DEVICE_UNAVAILABLE"), exclusive=True),
        "unknown GpuBusy:e",
    ),
    "one GPU that the driver did not take": (
        node(gpu={"bound_to": "none", "export": failed("init", "NotVisible")}, only=0),
        "partial GpuFaulty:e",
    ),
    "no driver on any GPU": (
        gpu_fails(failed("init", "CUDA_ERROR_NO_DEVICE"), bound_to="none"),
        "unknown GpuDriverUnavailable:e",
    ),
    "off the bus, by NVML's word": (
        node(gpu={"nvml_error": "NVML_ERROR_GPU_IS_LOST", "export": failed("init", "NotVisible")}, only=0),
        "partial GpuLost:e",
    ),
    "off the bus, where NVML says only unknown": (
        node(gpu={"nvml_error": "NVML_ERROR_UNKNOWN", "export": failed("init", "NotVisible")}, only=0),
        "partial GpuLost:e",
    ),
    "an unknown NVML error on a GPU that works": (node(gpu={"nvml_error": "NVML_ERROR_UNKNOWN"}), "dmabuf"),
    "Gaudi": (
        node(gpu={"vendor": "habana", "export": None}, pair=both(None)),
        "unknown GpuVendorUnsupported:e",
    ),
    "Data Direct fails, and peer memory passes through the CPU": (
        node(nic=DATA_DIRECT, pair={"dmabuf": failed("register", "EOPNOTSUPP").but(mapping="pcie")}),
        "none DataDirectFailed:e",
    ),
    "only the default mapping passes beside Data Direct": (
        node(nic=DATA_DIRECT, pair={"dmabuf": MOVED.but(mapping="default")}),
        "none DataDirectFailed:e",
    ),
    "Data Direct that our rdma-core cannot try": (
        node(nic=DATA_DIRECT, pair={"dmabuf": failed("register", "SymbolMissing").but(mapping="pcie")}),
        "unknown DataDirectFailed:e",
    ),
    "Data Direct that corrupts": (
        node(nic=DATA_DIRECT, pair={"dmabuf": DROPPED.but(mapping="pcie")}),
        "none DataCorrupted:e",
    ),
    "an AMD buffer that left the GPU": (
        dmabuf_refused("MovedToHost", gpu=AMD),
        "peermem BufferMovedToHost:w",
    ),
    "half of the GPUs send through NVLink": (
        changed(healthy(2), gpu={"nvlink": True}).but(
            pairs=changed(healthy(2), pair={"distance": "SYS"}, only=0).pairs
        ),
        "dmabuf FarTopology:i",
    ),
    "a flat VM": (
        node(host={"virtual_topology": True}, pair={"distance": "NODE"}),
        "dmabuf VirtualTopology:i",
    ),
    "every cable at 100 Gb/s": (
        node(nic={"gbps": 100}).but(expect=Expect(gbps=200)),
        "dmabuf NotAsExpected:w",
    ),
    "one subnet": (node(nic={"subnet": "10.0.0.0/16", "answers_any_arp": True}), "dmabuf ArpFlux:w"),
    "a fabric that drops loopback": (
        control_fails(failed("write", "IBV_WC_RETRY_EXC_ERR"), REGISTERED),
        "unknown LoopbackUnavailable:e",
    ),
    "no switch in common": (node(pair={"distance": "SYS"}), "dmabuf FarTopology:w"),
    "Grace, as built": (node(gpu={"coherent": True}, pair={"distance": "NODE"}), "dmabuf FarTopology:i"),
    "a small BAR1": (node(gpu={"bar1_mib": 256}), "dmabuf Bar1Small:w"),
    "cuMemCreate does not register": (
        node(pair={"vmm": Attempts(dmabuf=failed("register", "EINVAL"), peermem=MOVED)}),
        "dmabuf AllocatorsDiffer:w",
    ),
    "only cuMemCreate passes": (
        node(pair=both(failed("register", "EIO"), vmm=Attempts(dmabuf=MOVED))),
        "none RegistrationFailed:e AllocatorsDiffer:w",
    ),
    "every NIC left out": (node(gpu={"rails": []}, nic={"excluded": True}), "unknown NothingSelected:e"),
}
