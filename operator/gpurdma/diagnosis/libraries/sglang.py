"""SGLang, which hands Mooncake a list of NICs, or one for each GPU, from a flag.

The sources are its server_args.py and mooncake_transfer_engine.py, as its main branch had them in 2026.
"""

import json
from collections.abc import Iterator

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.mooncake.variables import names_in
from gpurdma.diagnosis.libraries.process import Conflict, Port, Process
from gpurdma.diagnosis.libraries.row import Row
from gpurdma.diagnosis.libraries.rules import device_names, effect_of_choice
from gpurdma.diagnosis.libraries.wiring import BY_INDEX, Wiring, in_pci_order, port_of
from gpurdma.model.text import clipped, listed

_FLAG = "--disaggregation-ib-device"


def _lists_by_gpu(value: str) -> dict[int, str] | None:
    """Read the flag's JSON form, which has a list for each GPU's index. It is None where SGLang refuses it."""
    try:
        lists = json.loads(value)
    except (ValueError, RecursionError):
        return None
    if lists and all(key.isdecimal() and isinstance(names, str) for key, names in lists.items()):
        return {int(key[:9]): names for key, names in lists.items()}
    return None


def _ports_named(process: Process, names: str) -> list[Port]:
    return [port for port in process.ports if port.device in names_in(names)]


def _effect(process: Process, value: str) -> str | None:
    """Say what is wrong with the flag's value, if anything."""
    by_gpu = _lists_by_gpu(value) if value.startswith("{") else {}
    if by_gpu is None:
        return "is no JSON map from a GPU's index to its NICs, so SGLang fails to start"
    every = ",".join(by_gpu.values()) or value
    # It looks for each name in sysfs, which also lists NICs that the container cannot open.
    known = {port.device for port in process.ports} | {
        port_of(nic).device for nic in process.machine.nics.values()
    }
    if absent := [clipped(name, 64) for name in dict.fromkeys(names_in(every)) if name not in known]:
        return f"names {listed(absent)}, which the container does not have, so SGLang fails to start"
    if effect := effect_of_choice(process, _ports_named(process, every), "Mooncake uses TCP"):
        return effect
    # Only where all GPUs that it sees are its own is it known which of them an index means.
    if len(process.gpus) != process.gpu_count:
        return None
    astray = [
        gpu.pci
        for index, gpu in enumerate(process.gpus)
        if index in by_gpu
        and process.has_rail(gpu, process.ports)
        and not process.has_rail(gpu, _ports_named(process, by_gpu[index]))
    ]
    return f"leaves GPU {listed(astray)} without a rail" if astray else None


def _devices(process: Process) -> Iterator[Conflict]:
    """Find a list of NICs that has an absent one, or leaves a GPU without a rail. One in a file is not seen."""
    value = (process.flag(_FLAG) or "").strip()
    if value and not value.endswith(".json") and (effect := _effect(process, value)):
        remedy = f"Give {_FLAG} {device_names(process.rail_ports)}, or leave it out."
        yield Conflict(_FLAG, effect, remedy=remedy)


def _device_map(wired: Wiring) -> Iterator[Row]:
    """Give each GPU its rails. SGLang has no variable for this, so the command has to pass ours on."""
    lists = {str(each.index): device_names(map(port_of, each.rails)) for each in wired}
    message = (
        f'This gives each GPU the NICs that have passed with it. Add {_FLAG} "$DISAGGREGATION_IB_DEVICE" to the'
        f" command, or $(DISAGGREGATION_IB_DEVICE) in a pod's args. But {BY_INDEX}."
    )
    settings = {"DISAGGREGATION_IB_DEVICE": json.dumps(lists, separators=(",", ":")), **in_pci_order(wired)}
    needs = f"the command has to pass it to {_FLAG}, and {BY_INDEX}"
    yield Row("sglang", "2026 and later, at least", "", message, settings, needs=needs)


LIBRARY = Library(
    name="sglang",
    title="SGLang",
    signs=Signs(command=rf"\bsglang\b|{_FLAG}", image="sglang", variables=("SGLANG_",)),
    often=("mooncake",),
    settings_from=("mooncake",),
    rules=[_devices],
    device_map=_device_map,
)
