"""A container's settings, held against each library's rules and against the advice for its own GPUs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from gpurdma.diagnosis.advice import as_advice, part_of, rows_for_gpus
from gpurdma.diagnosis.findings.rule import Notice
from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.process import Conflict, Port, Process
from gpurdma.diagnosis.libraries.registry import LIBRARIES
from gpurdma.diagnosis.libraries.row import HOST_GID, HOST_NAMES, HOST_PKEY, Row
from gpurdma.diagnosis.libraries.usage import Usage, suited, usage
from gpurdma.diagnosis.libraries.wiring import port_of
from gpurdma.diagnosis.verdict import verdict
from gpurdma.job import gids
from gpurdma.job.placement import JobOnNode
from gpurdma.model.conclusions import Advice
from gpurdma.model.text import clipped, joined

VARIABLES = sorted({name for library in LIBRARIES.values() for name in library.variables})
"""No other variable of a pod is read or shown."""
JUDGED = [name for name, library in LIBRARIES.items() if not library.for_every_job]
"""The libraries for which a pod can be judged."""
MAPPED_FILES = tuple(
    start for library in LIBRARIES.values() for start in (*library.signs.mapped, *library.signs.linked)
)
"""How the names of the files start that show, when a process has one mapped, which library it uses."""

_SET_IN_ENV = "Set this in the container's env, which wins over envFrom and the image:"


def _ports(job: JobOnNode) -> list[Port]:
    """List the ports that a container can use. Where that is not seen, it is taken to have the host's."""
    addresses = {device.name: device.pci for device in job.devices}
    ports = []
    for nic in job.machine.nics.values():
        hosts = port_of(nic)
        ports += [
            replace(hosts, device=name, pci=addresses.get(name, hosts.pci)) for name in job.names_of(nic)
        ]
    known = {port.device for port in ports}
    others = [device for device in job.devices if device.name and device.name not in known]
    return ports + [Port(device.name, pci=device.pci) for device in others]


class _Settings:
    """One container as its libraries find it."""

    def __init__(self, job: JobOnNode) -> None:
        self.job = job
        container = job.container
        inside = container.inside
        part = part_of(job.status, {gpu.pci for gpu in job.gpus})
        self.process = Process(
            machine=part,
            verdict=job.status if len(job.gpus) == len(job.machine.gpus) else verdict(part),
            gpu_count=job.gpu_count,
            ports=_ports(job),
            env={name: variable.value for name, variable in container.variables.items()},
            command=container.command,
            mapped=inside.mapped if inside else frozenset(),
            installed=inside.installed if inside else frozenset(),
        )

    @cached_property
    def usage(self) -> Usage:
        container = self.job.container
        names = [*container.env_names, *container.variables]
        return usage(
            self.process,
            image=container.image,
            env_names=names,
            named=container.named_libraries,
            logged=container.logged_libraries,
        )

    @property
    def libraries(self) -> list[Library]:
        """The libraries that can run on its GPUs, with those in use first."""
        return sorted(suited(self.process), key=lambda library: library.name not in self.usage.in_use)

    @cached_property
    def rows(self) -> list[Row]:
        return rows_for_gpus(self.job.status, self.process.machine)

    def follows(self, row: Row) -> bool:
        """Say whether the container follows a piece of advice, or has settled the matter in its own way."""
        if any(name in self.process.env for name in row.settled_by):
            return True
        return bool(row.env) and all(self._has(row, name) for name in row.env)

    def _has(self, row: Row, name: str) -> bool:
        """Say whether the container has one advised setting, may have it, or does not need the host's value."""
        job = self.job
        value = self.process.env.get(name)
        if name in self.process.env and value is None:
            return True
        if row.host_only == HOST_NAMES:
            rails = {pair.nic for pair in job.machine.rail_pairs}
            has_only_rails = bool(job.devices) and all(port.nic in rails for port in self.process.ports)
            return bool(value) or has_only_rails
        # A pod's own network namespace has other GIDs, and a virtual function its own partition keys.
        if row.host_only == HOST_GID:
            return not job.container.host_network or value is not None
        if row.host_only == HOST_PKEY and any(device.physical_function for device in job.devices):
            return True
        meaning = LIBRARIES[row.library].meaning
        return value is not None and meaning(value) == meaning(row.env[name])

    def _advice_not_followed(self, library: Library) -> Iterator[Conflict]:
        """Find the advised settings that the container lacks, and without which a library gets no GPUDirect."""
        is_used = library.name in self.usage.in_use or library.name in self.usage.likely
        for row in self.rows:
            if row.library != library.name or not row.blocks or self.follows(row):
                continue
            for name, value in row.env.items():
                if self._has(row, name):
                    continue
                needs = f"{library.title} needs {name}={value} on this node. {row.message.removesuffix('.')}"
                if name in self.process.env:
                    yield Conflict(name, f"is wrong: {needs}", value)
                # From outside, the image may yet set it.
                elif is_used and self.job.container.inside:
                    yield Conflict(name, f"is not set, and {needs}", value)

    def _conflicts_of(self, library: Library) -> Iterator[Conflict]:
        """Find what stands in one library's way. Only a library in use has to be built right, or to have a setting."""
        for rule in library.rules:
            for conflict in rule(self.process):
                if library.name in self.usage.in_use or conflict.setting in self.process.env:
                    yield conflict
        yield from self._advice_not_followed(library)

    @cached_property
    def conflicts(self) -> list[tuple[Library, Conflict]]:
        """The first conflict of each setting, with its library."""
        found: dict[str, tuple[Library, Conflict]] = {}
        for library in self.libraries:
            for conflict in self._conflicts_of(library):
                found.setdefault(conflict.setting or conflict.effect, (library, conflict))
        return list(found.values())

    def _sentence(self, conflict: Conflict) -> str:
        """Tell a conflict, with the setting's value and where that comes from."""
        if conflict.setting is None:
            return f"{conflict.effect}."
        stated = conflict.setting
        if variable := self.job.container.variables.get(stated):
            value = "" if variable.value is None else f"={clipped(variable.value, 120)}"
            stated = f"{stated}{value}, from {variable.origin},"
        return f"{stated} {conflict.effect}."

    def _fix(self, conflicts: list[Conflict]) -> str:
        """Write one fix for several conflicts."""
        remedies = list(dict.fromkeys(conflict.remedy for conflict in conflicts if conflict.remedy))
        env = [{"name": each.setting, "value": each.better} for each in conflicts if each.better is not None]
        return self.job.fix(" ".join([*remedies, _SET_IN_ENV]), {"env": env}) if env else " ".join(remedies)

    def notices(self, found: list[tuple[Library, Conflict]]) -> Iterator[Notice]:
        """Tell conflicts in three notices: what stops the job, what slows it, and what would stop another library."""
        own = [conflict for library, conflict in found if library.name in self.usage.in_use]
        for severity in ("error", "warning"):
            if alike := [conflict for conflict in own if conflict.severity == severity]:
                yield Notice(alike[0].severity, " ".join(map(self._sentence, alike)), fix=self._fix(alike))
        others = [
            (library, conflict)
            for library, conflict in found
            if library.name not in self.usage.in_use and conflict.severity == "error"
        ]
        if others:
            titles = joined(dict.fromkeys(library.title for library, _ in others), "or")
            alike = [conflict for _, conflict in others]
            caveat = f"That matters only if the job uses {titles}, which it is not seen to do."
            yield Notice("warning", " ".join([*map(self._sentence, alike), caveat]), fix=self._fix(alike))


def libraries_in_use(job: JobOnNode) -> dict[str, str]:
    """Name the libraries that a container is judged for, each with the reason."""
    return _Settings(job).usage.in_use


def conflicts(job: JobOnNode) -> Iterator[Notice]:
    """Note what in a container's variables, command or libraries keeps it from GPUDirect, or slows it."""
    settings = _Settings(job)
    return settings.notices(settings.conflicts)


def gid_conflicts(job: JobOnNode) -> Iterator[Notice]:
    """Note a GID index that is pinned to an empty or wrong entry."""
    settings = _Settings(job)
    found: dict[str, tuple[Library, Conflict]] = {}
    for library in settings.libraries:
        heeded = [variable for variable in library.gid_variables if variable.name in settings.process.env]
        if heeded and (conflict := gids.wrong_index(job, heeded[0])):
            found.setdefault(heeded[0].name, (library, conflict))
    return settings.notices(list(found.values()))


def open_advice(job: JobOnNode) -> list[Advice]:
    """List the advice that a container does not follow and that is no finding.

    It is that for its own GPUs and its own libraries, or for every library where nothing shows which it uses.
    """
    settings = _Settings(job)
    used = settings.usage
    reported = {conflict.setting for _, conflict in settings.conflicts}

    def concerns(name: str) -> bool:
        is_own = name in used.in_use or name in used.likely
        return is_own or used.is_guess or (name in LIBRARIES and LIBRARIES[name].for_every_job)

    return [
        as_advice(row)
        for row in settings.rows
        if concerns(row.library) and reported.isdisjoint(row.env) and not settings.follows(row)
    ]
