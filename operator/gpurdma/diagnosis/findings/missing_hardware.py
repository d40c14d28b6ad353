"""The hardware is missing, down or unable."""

from collections.abc import Iterator, Sequence

from gpurdma.diagnosis.findings import steps
from gpurdma.diagnosis.findings.rule import Notice, RouteProblem, Rule, command, gpus_concerned, quoted
from gpurdma.diagnosis.outcomes import TRANSFER_STAGES, Machine
from gpurdma.diagnosis.rails import remoteness, shares_switch
from gpurdma.model import vocabulary as words
from gpurdma.model.observations import Gpu, Nic

_RDMA_MODULES = {
    **dict.fromkeys(("mlx5_core", "15b3:"), "mlx5_ib"),
    "mlx4_core": "mlx4_ib",
    "1d0f:efa": "efa",
    "bnxt_en": "bnxt_re",
    **dict.fromkeys(("ice", "i40e", "idpf"), "irdma"),
    "ionic": "ionic_rdma",
    "mana": "mana_ib",
}
"""The module that gives a card its RDMA device, by the card's driver, or by how its PCI ids begin if it has none."""
_SLINGSHOT = ("cxi", "17db:")
"""How the name of a Slingshot card's driver begins, and how its PCI ids do."""


def _no_gpu(machine: Machine) -> Iterator[Notice]:
    if machine.observed.gpus != [] or machine.host.excluded_gpus or machine.host.unreadable_functions:
        return
    if given_away := machine.host.vfio_gpus:
        yield Notice("error", "Every GPU is bound to vfio, for virtual machines.", given_away)
    else:
        yield Notice("error", "This node has no GPU.")


def _find_gpu(machine: Machine, devices: Sequence[str]) -> str:
    if devices:
        return "Nothing, if the GPUs are meant for virtual machines. Otherwise bind them to their own driver."
    return "Nothing, on a CPU node. Otherwise check that `lspci` lists the GPU."


def _vendor_unsupported(problem: RouteProblem) -> str | None:
    if problem.gpu_unusable and not problem.gpu.maker.runtime:
        return (
            f"GPU {problem.gpu.pci} is made by {problem.gpu.maker.title}, whose GPUs the probe cannot drive."
        )
    return None


def _cards(machine: Machine) -> list[str]:
    """Name each model of network card by its driver, or by its PCI ids where it has none."""
    cards = machine.host.network_cards or {}
    return [ids if driver == "none" else driver for ids, driver in cards.items()]


def _is_on_slingshot(machine: Machine) -> bool:
    return any(card.startswith(_SLINGSHOT) for card in _cards(machine))


def _no_rdma_device(machine: Machine) -> Iterator[Notice]:
    if machine.gpus and machine.observed.nics == []:
        why = " Its Slingshot cards do not use verbs." if _is_on_slingshot(machine) else ""
        yield Notice("error", f"This node has no RDMA device.{why}")


def _provide_rdma(machine: Machine, _: Sequence[str]) -> str | None:
    if machine.host.network_cards is None:
        return None
    if _is_on_slingshot(machine):
        return "Test Slingshot with libfabric's cxi provider, which its jobs use. The probe cannot drive it."
    cards = _cards(machine)
    modules = {module for known, module in _RDMA_MODULES.items() for card in cards if card.startswith(known)}
    if modules:
        load = command("modprobe", "-a", *sorted(modules), "ib_uverbs")
        return f"Load the RDMA driver with {load}. If no device appears, turn RDMA on in the card's firmware."
    if any("vfio" in card for card in cards):
        return (
            "Bind a NIC to its own driver, if the host's jobs need one: vfio keeps it for virtual machines."
        )
    if steps.in_virtual_machine(machine):
        return "Choose an instance type with an RDMA NIC, and attach the adapter."
    return "Fit an RDMA NIC: none of the node's network cards is known to be one."


def _how_it_is_down(nic: Nic) -> str:
    """Give the rest of a sentence that starts with a port which is down."""
    if nic.flapping:
        return "keeps dropping, and counts as down until it has stayed up"
    if nic.awaits_subnet_manager:
        return "has a link, and no subnet manager has made it active"
    return "is down"


def _bring_up(machine: Machine, devices: Sequence[str]) -> str | None:
    """Give the step for the first port that is down, and for the ports that are down in the same way."""
    down = [nic for nic in steps.nics_among(machine, devices) if nic.down and not nic.lost]
    if not down:
        return None
    alike = [nic for nic in down if _how_it_is_down(nic) == _how_it_is_down(down[0])]
    named = steps.name_nics(alike)
    if down[0].awaits_subnet_manager and not down[0].flapping:
        if any(nic.active and nic.network == "infiniband" for nic in map(machine.nic, machine.rail_pairs)):
            return f"Look in the subnet manager's log for why it passes over {named}. The cable has a link."
        return (
            f"Start the subnet manager (opensm, or the switch's own) for the fabric of {named}. If one runs, look in "
            "its log: a VF needs virtualization turned on there, and a GUID of its own."
        )
    if steps.in_virtual_machine(machine):
        step = f"Have the host's owner check the link of {named}."
    elif steps.are_all_rails(machine, alike):
        return f"Check that the switch and its ports are on, as all of {named} are down. If they are, check the cables."
    else:
        step = f"Reseat the cable of {named} at both ends. If that does not help, replace it and its transceivers."
    baseline = machine.observed.baseline
    # A rail that is not in the baseline would be one again after a new start.
    if baseline and alike[0].name in baseline.rails_by_name:
        relearn = steps.on_node(machine, "reprobe", "--relearn")
        return f"{step} {relearn} accepts a port that was unplugged on purpose."
    return f"{step} If it is unused on purpose, {steps.leaving_out(machine, 'nic', [nic.name for nic in alike])}."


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
    return f"{problem.nic.name}, a rail of GPU {problem.gpu.pci}, {_how_it_is_down(problem.nic)}."


def _better_port_down(machine: Machine) -> Iterator[Notice]:
    for gpu in machine.gpus:
        rail = min(machine.rails[gpu.pci], key=remoteness, default=None)
        if rail is None or shares_switch(rail) or machine.nic(rail).hidden:
            continue
        for pair in machine.missed_ports(gpu):
            if remoteness(pair) < remoteness(rail) and not machine.nic(pair).lost:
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


def _do_without_gpudirect(machine: Machine, devices: Sequence[str]) -> str:
    gpu = steps.gpus_among(machine, devices)[0]
    call = f" ({gpu.maker.host_allocator})" if gpu.maker.host_allocator else ""
    step = f"Register host memory instead{call}."
    if gpu.integrated:
        return f"{step} This GPU works in that memory, so nothing is copied."
    return f"{step} GPUDirect RDMA takes a data-centre or professional GPU."


RULES = [
    Rule(
        "GpuVendorUnsupported",
        "The node's only GPUs are of a vendor that the probe cannot drive, such as Intel.",
        "Test GPUDirect RDMA with the vendor's own tools.",
        cause=_vendor_unsupported,
        devices=gpus_concerned,
    ),
    Rule(
        "NoGpu",
        "The node has no GPU, or has given them all to virtual machines.",
        "Nothing, on a CPU node. Otherwise check that lspci lists the GPU and that it is not bound to vfio-pci.",
        first_step=_find_gpu,
        notices=_no_gpu,
    ),
    Rule(
        "NoRdmaDevice",
        "The node has a GPU and no RDMA device.",
        "If the node has an RDMA NIC, load its RDMA driver (mlx5_ib, efa, bnxt_re, irdma) and ib_uverbs. "
        "In a cloud, choose an instance type with RDMA and attach the adapter. Slingshot has no such driver.",
        first_step=_provide_rdma,
        notices=_no_rdma_device,
    ),
    Rule(
        "NoActivePort",
        "Every RDMA port is down.",
        "Check cables and switch ports with `rdma link`. InfiniBand needs a subnet manager, and its VFs need "
        "one with virtualization on and GUIDs of their own. RoCE needs its network interface up.",
        first_step=_bring_up,
        notices=_no_active_port,
    ),
    Rule(
        "RailPortDown",
        "A rail is down. As a warning: a GPU has no NIC on its switch, and a nearer one than its rail is down.",
        "Reseat its cable, and check its switch port. If it stays down, replace the cable and its transceivers. "
        "An InfiniBand port in the state INIT needs a subnet manager instead. "
        "`kubectl gpurdma reprobe NODE --relearn` accepts a port that was unplugged on purpose, and "
        "--nic '^NAME' (the chart's agent.nics) leaves one out for good.",
        first_step=_bring_up,
        cause=_rail_down,
        notices=_better_port_down,
        fault=True,
        settles_after_boot=True,
    ),
    Rule(
        "GpuUnsupported",
        "The GPU was refused, and is integrated or has no GPUDirect RDMA by its driver's word.",
        "Register host memory instead (cudaHostAlloc, hipHostMalloc), or use a data-centre or professional GPU.",
        first_step=_do_without_gpudirect,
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
