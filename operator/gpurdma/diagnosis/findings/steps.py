"""The parts that rules word a first step from: a finding's devices, and commands with their names filled in.

A first step is one thing to do, followed at most by what to do if that does not help.
"""

from collections.abc import Sequence

from gpurdma.diagnosis.findings.rule import command, quoted
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Gpu, Nic, Pair
from gpurdma.model.text import MOST_LISTED, listed

_MOST_NAMED = 4
"""The finding lists all of its devices, so a sentence need not."""


def gpus_among(machine: Machine, devices: Sequence[str]) -> list[Gpu]:
    """Pick the GPUs from a finding's devices."""
    wanted = set(devices)
    return [gpu for gpu in machine.gpus if gpu.pci in wanted]


def nics_among(machine: Machine, devices: Sequence[str]) -> list[Nic]:
    """Pick the NICs from a finding's devices."""
    return [machine.nics[name] for name in devices if name in machine.nics]


def rails_among(machine: Machine, devices: Sequence[str]) -> list[Pair]:
    """Find the rails whose GPU and NIC are both among a finding's devices."""
    wanted = set(devices)
    return [pair for pair in machine.rail_pairs if pair.gpu in wanted and pair.nic in wanted]


def are_all_rails(machine: Machine, nics: Sequence[Nic]) -> bool:
    """Say whether these are several NICs, and all of the node's rails. What they share is then the likelier cause."""
    rails = {pair.nic for pair in machine.rail_pairs}
    return len(nics) > 1 and rails <= {nic.name for nic in nics}


def in_chart(machine: Machine) -> bool:
    """Say whether the chart's agent made the report. Any other pod is a job's, and has the GPUs that it asked for."""
    return machine.host.gpu_access is not None


def in_virtual_machine(machine: Machine) -> bool:
    """Say whether the hardware and its firmware are somebody else's to change."""
    return bool(machine.host.virtual_machine or machine.host.virtual_topology)


def gpu_for_vendor(gpu: Gpu) -> str:
    """Name a GPU with what its vendor would ask for."""
    if gpu.serial:
        return f"GPU {gpu.pci} (serial {gpu.serial})"
    if gpu.uuid:
        return f"GPU {gpu.pci} ({gpu.uuid})"
    return f"GPU {gpu.pci}"


def name_gpus(gpus: Sequence[Gpu]) -> str:
    """Name GPUs in a sentence. One alone is named as its vendor would ask."""
    if len(gpus) == 1:
        return gpu_for_vendor(gpus[0])
    return f"GPUs {listed((gpu.pci for gpu in gpus), _MOST_NAMED)}"


def name_nics(nics: Sequence[Nic]) -> str:
    """Name NICs in a sentence."""
    return listed((nic.name for nic in nics), _MOST_NAMED)


def on_node(machine: Machine, subcommand: str, *flags: str) -> str:
    """Write a `kubectl gpurdma` command for this node. Only an agent's report knows the node's name."""
    return command("kubectl", "gpurdma", subcommand, machine.host.node or "NODE", *flags)


def kernel_log(machine: Machine, devices: Sequence[str]) -> str:
    """Write the command that shows what the kernel has logged of the first of these GPUs and of these NICs."""
    first: list[Gpu | Nic] = [*gpus_among(machine, devices)[:1], *nics_among(machine, devices)[:1]]
    # An Xid gives the address without its function.
    slots = dict.fromkeys(device.pci.partition(".")[0] for device in first if device.pci)
    if not slots:
        return command("dmesg")
    search = command("grep", "-F", *(word for slot in slots for word in ("-e", slot)))
    return f"`dmesg | {search.removeprefix('`')}"


def leaving_out(machine: Machine, kind: str, names: Sequence[str]) -> str:
    """Say how to leave out devices of one kind, `gpu` or `nic`, as the rest of a sentence."""
    where = setting(machine, f"--{kind}", f"{kind}s")
    if len(names) > MOST_LISTED:
        return f"leave them out with {where}"
    patterns = ",".join(f"^{name}" for name in names)
    them = "it" if len(names) == 1 else "them"
    if in_chart(machine):
        return f"leave {them} out with {command(patterns)} in {where}"
    return f"leave {them} out with {command(where, patterns)}"


def setting(machine: Machine, flag: str, value: str) -> str:
    """Name a setting as whoever made the report gives it: as the chart's value, or as a flag."""
    return f"the chart's agent.{value}" if in_chart(machine) else flag


def probes_rdma_core(machine: Machine) -> str:
    """Name the rdma-core that the probe ran on."""
    version = machine.host.rdma_core
    return f"the probe's rdma-core {quoted(version)}" if version else "the probe's rdma-core"
