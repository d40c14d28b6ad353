"""Which causes can lead to what a log shows, the likeliest first."""

from dataclasses import replace

from gpurdma.diagnosis.libraries.log_facts import Failure
from gpurdma.job.logs import causes
from gpurdma.job.logs.causes import Case, Cause, found

_EXPLAIN_POD = "`kubectl gpurdma explain pod/NAME`"
_CHECK = "`kubectl gpurdma check --pods SELECTOR`"


def _link_local(case: Case) -> str | None:
    failure = case.failure
    if failure and failure.kind == "connect" and failure.gid and failure.gid.startswith("fe80:"):
        return f"the GID {failure.gid} is link-local, and no router passes it"
    return None


_NO_DEVICE = Cause(
    name="NoDeviceInPod",
    text="The library finds no RDMA device: the pod has none, its image lacks the provider, or a variable names none.",
    fix=f"{_EXPLAIN_POD} says which of these it is.",
    sign="no-device",
)
_SHUT_DEVICE = Cause(
    name="DeviceDoesNotOpen",
    text="libfabric gives up on EFA, because one of the devices that it sees does not open.",
    fix="Drop the pod's hostPath volume of /dev/infiniband, and ask for the EFA resource alone.",
    sign="shut-device",
)
_DISABLED = Cause(
    name="RdmaTurnedOff",
    text="A variable turns RDMA off.",
    fix="Unset NCCL_IB_DISABLE, NCCL_NET, MC_FORCE_TCP, or a UCX_TLS or UCX_NET_DEVICES that names only TCP.",
    sign="rdma-disabled",
)
_NODE_LACKS_RDMA = Cause(
    name="NodeLacksRdma",
    text="The node has no RDMA port that is up.",
    fix="`kubectl gpurdma explain NODE` says what it lacks.",
    on_node=found("NoRdmaDevice", "NoActivePort", otherwise=causes.capable),
)
_NODE_NOT_CAPABLE = Cause(
    name="NodeNotCapable",
    text="GPUDirect does not work on the node.",
    fix="`kubectl gpurdma explain NODE` says why.",
    on_node=causes.not_capable,
)
_NO_GPU_REGISTRATION = Cause(
    name="NoWayToRegister",
    text="The library finds neither peer memory nor a dma-buf that it can use.",
    fix="Give the job the settings from `kubectl gpurdma explain NODE --env LIBRARY`, or load nvidia-peermem.",
    sign="no-gpu-registration",
)
_TOO_FAR = Cause(
    name="NicTooFar",
    text="The NIC is farther from the GPU than the library allows, as by NCCL_NET_GDR_LEVEL.",
    fix=f"Give each GPU its own NIC, or raise the level. {_EXPLAIN_POD} says which.",
    sign="too-far",
    on_node=found("FarTopology", "VirtualTopology", otherwise=causes.near_rails),
)
_SENDS_STAGED = Cause(
    name="SendsStaged",
    text="A variable makes every send go through host memory.",
    fix="Unset NCCL_NET_GDR_READ.",
    sign="sends-staged",
)
_UNKNOWN_NETWORK = Cause(
    name="NetworkUnknown",
    text="NCCL_NET names a network that NCCL does not have, or whose plugin did not load.",
    fix=f"Unset NCCL_NET, or put its plugin in the image. {_EXPLAIN_POD} shows its value.",
)
_NO_GPU_SUPPORT = Cause(
    name="UcxLacksGpuSupport",
    text="UCX runs without its CUDA or ROCm modules.",
    fix="Leave cuda_copy in UCX_TLS, and point UCX_MODULE_DIR at the folder that holds libuct_cuda.so, "
    "which a wheel keeps to itself. Otherwise install a UCX that is built with CUDA.",
    sign="no-gpu-support",
)
_PEER_ENDED = Cause(
    name="PeerEnded",
    text="The peer's process ended first, as when it crashed or ran out of memory.",
    fix="Read the end of the peer's log. `kubectl gpurdma explain job/NAME` says which pod ended first.",
)
_LINK_DROPPED = Cause(
    name="LinkDropped",
    text="A link is down, or dropped.",
    fix="Check its cable and its switch port. `kubectl gpurdma history` shows each drop.",
    sign="port-down",
    at_either_end=True,
    on_node=found("LinkFlapping", otherwise=causes.link_dropped),
)
_FABRIC = Cause(
    name="FabricLosesPackets",
    text="The fabric does not pass the packets: a route, an ACL, or no PFC in their traffic class.",
    fix=f"Run {_CHECK} with the job's --traffic-class.",
    on_node=found("FailedCheck", "ArpFlux"),
)
_SECURITY_GROUP = Cause(
    name="SecurityGroup",
    text="The nodes' security group does not let EFA through, or they are in different zones.",
    fix="Give the group rules that allow all traffic to and from the group itself, and keep the job in one zone.",
)
_WRONG_GID = Cause(
    name="WrongGid",
    text="The job uses a RoCE GID that the peer cannot reach.",
    fix="Unset NCCL_IB_GID_INDEX, UCX_IB_GID_INDEX or MC_GID_INDEX, or set it to the index of a routable address.",
    in_log=_link_local,
    on_node=causes.gid_index,
)
_NO_INTERFACE = Cause(
    name="NoInterfaceInPod",
    text="The pod has the RoCE device, and no interface with an address on it.",
    fix=f"Attach the rail's network to the pod, or use hostNetwork. {_EXPLAIN_POD} shows the pod's GIDs.",
    sign="no-gid",
)
_NO_ROUTE = Cause(
    name="NoRoute",
    text="The two NICs have no route to each other, as where each rail has a subnet of its own.",
    fix=f"Route the subnets, or keep to like rails with NCCL_CROSS_NIC=0. {_CHECK} tries them, with --cross-rails.",
    on_node=found("FailedCheck", "ArpFlux"),
)
_PARTITION = Cause(
    name="WrongPartition",
    text="The job uses the first partition key, and the fabric wants another.",
    fix="Name the key's index in NCCL_IB_PKEY or MC_PKEY_INDEX.",
    on_node=causes.partition,
)
_MTU = Cause(
    name="MtuDiffers",
    text="The two ends have different MTUs, or a switch has a smaller one.",
    fix=f"Give every rail and switch port the same MTU. {_CHECK} names the one that differs.",
    across_nodes=causes.mtus_differ,
    on_node=found("OddMtu", otherwise=causes.mtus),
)
_ACS = Cause(
    name="Acs",
    text="ACS redirects the traffic between the NIC and the GPU.",
    fix="On bare metal, turn ACS off on the bridges between them. In a VM, turn ATS on in the NIC.",
    on_node=found("AcsRedirect", otherwise=causes.no_acs),
)
_IOMMU = Cause(
    name="Iommu",
    text="An IOMMU translates the NIC's addresses.",
    fix="Boot with iommu=pt.",
    on_node=found("IommuTranslation", otherwise=causes.no_translation),
)
_FREED = Cause(
    name="MemoryFreed",
    text="The buffer was freed or unregistered while it was in use.",
    fix="Look for an earlier error in the log of the process that owns it.",
)
_BROKEN = Cause(
    name="DeviceFaulty",
    text="The GPU, the NIC or the PCIe link between them has failed.",
    fix="Read the node's kernel log, or `kubectl gpurdma history NODE`.",
    on_node=found("GpuLost", "GpuFaulty", "NicFaulty", "PcieErrors"),
)
_PEER_MEMORY = Cause(
    name="NoPeerMemory",
    text="GPU memory was given to ibv_reg_mr, and no peer-memory module serves it.",
    fix="Have the library use dma-buf (`kubectl gpurdma explain NODE --env LIBRARY`), or `modprobe nvidia-peermem`.",
    on_node=causes.peer_memory,
)
_DMABUF = Cause(
    name="NoDmabuf",
    text="The GPU's driver, the kernel or the NIC has no dma-buf.",
    fix="`kubectl gpurdma explain NODE` says which.",
    on_node=causes.dmabuf,
)
_BAR1 = Cause(
    name="Bar1Full",
    text="The GPU's BAR1 has no room for the buffer.",
    fix="Compare its size with `nvidia-smi -q -d MEMORY`. Register less, or turn on Resizable BAR.",
    on_node=found("Bar1Small", otherwise=causes.large_bar1),
)
_MEMLOCK = Cause(
    name="Memlock",
    text="The process may not lock that much memory.",
    fix=f"Set LimitMEMLOCK=infinity for the container runtime, or add IPC_LOCK. {_EXPLAIN_POD} shows the pod's memlock.",
    sign="memlock",
    on_node=found("MemlockTooLow"),
)
_HANDOVER = Cause(
    name="KexecHandover",
    text="Kexec handover, which is on from Linux 7.0, leaves no pages that can be pinned.",
    fix="Boot with kho=off.",
    on_node=found("KexecHandover", otherwise=causes.no_handover),
)
_NIC_FULL = Cause(
    name="NicOutOfResources",
    text="The NIC has run out of memory keys or queues, as after many crashes.",
    fix="Count them with `rdma resource show`. End what holds them, or reload the NIC's driver.",
    on_node=found("NicFaulty"),
)
_OLD_LIBFABRIC = Cause(
    name="LibfabricTooOld",
    text="libfabric is too old for the memory of NCCL 2.19 and later.",
    fix="Install it with EFA's installer 1.29.1 or later, or set FI_EFA_SET_CUDA_SYNC_MEMOPS=0.",
)

_ON_EFA = ("aws-ofi-nccl", "libfabric", "nixl")
"""The libraries whose own errors come from EFA."""

_OF_REGISTRATION = {
    "EFAULT": [_PEER_MEMORY, _BAR1],
    "ENOMEM": [_MEMLOCK, _BAR1, _HANDOVER, _NIC_FULL],
    "EPERM": [_MEMLOCK],
    "EAGAIN": [_NIC_FULL, _MEMLOCK],
    "EOPNOTSUPP": [_DMABUF],
    "EPROTONOSUPPORT": [_DMABUF],
    "ENOTSUPP": [_DMABUF],
}


def of_tcp(case: Case) -> list[Cause]:
    """List why a job may go without RDMA."""
    return [*_if_shown(case, _SHUT_DEVICE, _NO_INTERFACE), _NO_DEVICE, _DISABLED, _NODE_LACKS_RDMA]


def of_staging(case: Case) -> list[Cause]:
    """List why a job may go by RDMA, and without GPUDirect."""
    return [
        *_if_shown(case, _NO_GPU_SUPPORT, _SENDS_STAGED),
        _NODE_NOT_CAPABLE,
        _NO_GPU_REGISTRATION,
        _TOO_FAR,
    ]


def of_failure(failure: Failure, case: Case) -> list[Cause]:
    """List what can lead to an error."""
    match failure.kind:
        case "retries":
            return _of_retries(failure, case)
        case "protection":
            return [_ACS, _IOMMU, _FREED, _BROKEN]
        case "refused" if failure.library in _ON_EFA:
            return [_FREED]
        case "refused":
            return [_MTU, _FREED]
        case "register":
            return _of_registration(failure, case)
        case "connect":
            return _of_connection(failure, case)
        case "address":
            return [_NO_INTERFACE, _WRONG_GID]
        case _:
            return [_PEER_ENDED, _LINK_DROPPED, _BROKEN]


def _of_retries(failure: Failure, case: Case) -> list[Cause]:
    if "never-answered" in case.signs:
        return [_SECURITY_GROUP, _PEER_ENDED]
    if failure.library in _ON_EFA:
        return [_PEER_ENDED, _SECURITY_GROUP]
    on_any_fabric = [_PEER_ENDED, _LINK_DROPPED, _FABRIC, _WRONG_GID, _MTU]
    return on_any_fabric if failure.gid else [*on_any_fabric, _PARTITION]


def _of_connection(failure: Failure, case: Case) -> list[Cause]:
    if "no-network" in case.signs:
        return [_UNKNOWN_NETWORK, _NO_DEVICE, *_if_shown(case, _DISABLED)]
    if failure.errno in ("ENOMEM", "EAGAIN", "EPERM") or "ibv_create_cq" in failure.message:
        return [_MEMLOCK, _NIC_FULL]
    if "never-answered" in case.signs:
        return [_SECURITY_GROUP]
    if failure.errno == "ENODEV":
        return [_NO_INTERFACE, _WRONG_GID]
    if failure.errno:
        return [_WRONG_GID, _NO_ROUTE, _NO_INTERFACE, _LINK_DROPPED]
    return [*_if_shown(case, _NO_GPU_REGISTRATION), _WRONG_GID, _NO_INTERFACE, _NO_ROUTE, _NO_DEVICE]


def _of_registration(failure: Failure, case: Case) -> list[Cause]:
    if "no-gpu-support" in case.signs:
        return [_NO_GPU_SUPPORT]
    if failure.errno == "EINVAL" and failure.library in ("aws-ofi-nccl", "libfabric"):
        return [_OLD_LIBFABRIC, _NODE_NOT_CAPABLE]
    if failure.errno == "EFAULT" and "dmabuf" in failure.message:
        return [_DMABUF, _BAR1]
    # A node without peer memory is common and sound, so only EFAULT lets its report decide.
    peer_memory = replace(_PEER_MEMORY, on_node=None)
    return _OF_REGISTRATION.get(failure.errno or "", [_NODE_NOT_CAPABLE, peer_memory, _BAR1, _MEMLOCK])


def _if_shown(case: Case, *rare: Cause) -> list[Cause]:
    return [cause for cause in rare if cause.sign in case.signs]
