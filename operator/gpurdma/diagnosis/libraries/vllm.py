"""vLLM, which gives each worker its GPU's NIC from a map of PCI addresses.

The source is v1/executor/vllm_net_devices.py, from vllm-project/vllm pull 42083.
"""

import re
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.process import Conflict, Process
from gpurdma.diagnosis.libraries.row import Row
from gpurdma.diagnosis.libraries.wiring import Wiring, one_rail_each, port_of
from gpurdma.model.text import listed

_MAPPING = "VLLM_GPU_NIC_PCIE_MAPPING"
_SELECTION = "VLLM_NIC_SELECTION_VARS"
_SELECTED = "UCX_NET_DEVICES:1,NVSHMEM_HCA_LIST:1"
"""NCCL is left to choose: it finds the nearest NICs by itself, and would take mlx5_1 to mean mlx5_10 too."""
_HOST_ADDRESSES = "these are the addresses of the host's NICs, and a pod with virtual functions has others"
_ADDRESS = re.compile(r"(?:0x)?(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-9a-f]{1,2})")
_REMEDY = "Take both variables from `kubectl gpurdma explain NODE --env vllm`."


def _address(text: str) -> tuple[int, ...] | None:
    """Read a PCI address as vLLM does: its domain may be missing, or of any width."""
    found = _ADDRESS.fullmatch(text.lower().replace(" ", ""))
    return tuple(int(part or "0", 16) for part in found.groups()) if found else None


def _half_set(process: Process) -> Iterator[Conflict]:
    """Find one of the two variables without the other."""
    given = [name for name in (_MAPPING, _SELECTION) if process.env.get(name, "") != ""]
    if len(given) == 1:
        other = _SELECTION if given == [_MAPPING] else _MAPPING
        yield Conflict(given[0], f"is set without {other}, so vLLM fails to start", remedy=_REMEDY)


def _wrong_map(process: Process) -> Iterator[Conflict]:
    """Find a map that lacks one of the job's GPUs, or gives one the rail of another."""
    entries = [
        entry.partition("=") for entry in (process.env.get(_MAPPING) or "").split(",") if entry.strip()
    ]
    nic_of = {_address(gpu): _address(nic) for gpu, _, nic in entries}
    if not nic_of:
        return
    if None in nic_of or None in nic_of.values():
        yield Conflict(_MAPPING, "is no list of GPU=NIC addresses, so vLLM fails to start", remedy=_REMEDY)
        return
    unmapped = process.surely_own([gpu for gpu in process.gpus if _address(gpu.pci) not in nic_of])
    if unmapped:
        effect = f"lacks GPU {listed(gpu.pci for gpu in unmapped)}, so vLLM fails to start"
        yield Conflict(_MAPPING, effect, remedy=_REMEDY)
        return

    def is_served(gpu_address: str) -> bool:
        wanted = nic_of.get(_address(gpu_address))
        rails = {pair.nic for pair in process.machine.rails[gpu_address]}
        return any(_address(port.pci) == wanted for port in process.ports if port.nic in rails)

    judged = [gpu for gpu in process.gpus if process.has_rail(gpu, process.ports)]
    if all(port.pci for port in process.rail_ports) and (
        astray := process.surely_own([gpu for gpu in judged if not is_served(gpu.pci)])
    ):
        effect = (
            f"gives GPU {listed(gpu.pci for gpu in astray)} a NIC that is none of its rails in this container"
        )
        yield Conflict(_MAPPING, effect, remedy=_REMEDY)


def _device_map(wired: Wiring) -> Iterator[Row]:
    """Give each GPU one rail. vLLM knows a NIC by its PCI address, and uses its first port."""
    choices = [[nic for nic in each.rails if nic.pci and port_of(nic).number == 1] for each in wired]
    # vLLM refuses to start on a GPU that the map lacks.
    if not all(choices):
        return
    pairs = [f"{each.gpu.pci}={nic.pci}" for each, nic in zip(wired, one_rail_each(choices), strict=True)]
    message = (
        "This gives each worker a NIC that has passed with its GPU. Leave UCX_NET_DEVICES and NVSHMEM_HCA_LIST"
        f" unset, as vLLM only adds to them. But {_HOST_ADDRESSES}."
    )
    settings = {_MAPPING: ",".join(pairs), _SELECTION: _SELECTED}
    yield Row("vllm", "June 2026 and later", "", message, settings, needs=_HOST_ADDRESSES)


LIBRARY = Library(
    name="vllm",
    title="vLLM",
    signs=Signs(command=r"\bvllm\b", image="vllm", variables=("VLLM_",)),
    often=("nixl",),
    settings_from=("ucx", "mooncake"),
    rules=[_half_set, _wrong_map],
    reads=(_MAPPING, _SELECTION),
    device_map=_device_map,
)
