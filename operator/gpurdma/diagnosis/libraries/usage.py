"""Which libraries a container uses between nodes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.process import Process
from gpurdma.diagnosis.libraries.registry import LIBRARIES

_NO_SIGN = "nothing shows which library it uses"


@dataclass(frozen=True)
class Usage:
    """The libraries of one container."""

    in_use: dict[str, str]
    """Those that it is judged for, each with the reason."""
    likely: frozenset[str] = frozenset()
    """Those that its image's engine often uses, where the command does not show how that is started."""

    @property
    def is_guess(self) -> bool:
        return _NO_SIGN in self.in_use.values()


def suited(process: Process) -> Iterator[Library]:
    """Give the libraries that can run on this process's GPUs."""
    vendor = "amd" if process.amd else "nvidia"
    return (library for library in LIBRARIES.values() if library.vendor in (None, vendor))


def _collectives_of(process: Process) -> Library:
    """Give NCCL or RCCL, whichever suits this process's GPUs."""
    return next(library for library in suited(process) if library.signs.linked)


def _seen_at_work(library: Library, process: Process, logged: Collection[str]) -> str | None:
    """Say how the command, the log or a file that is loaded shows that a library is used."""
    signs = library.signs
    if signs.command and (found := re.search(signs.command, " ".join(process.command), re.I | re.S)):
        return f"its command has {found[found.lastindex or 0]}"
    collectives = _collectives_of(process)
    is_beside_collectives = collectives.name in logged or process.has_mapped(*collectives.signs.linked)
    if signs.serves_launchers and is_beside_collectives:
        return None
    if library.name in logged:
        return "its log has lines of it"
    loaded = [name for name in sorted(process.mapped) if name.startswith(signs.mapped)]
    return f"it has loaded {loaded[0]}" if loaded else None


def _seen_in_spec(library: Library, image: str, env_names: Collection[str]) -> str | None:
    """Say how a variable's name or the image's hints at a library."""
    signs = library.signs
    if own := [name for name in env_names if name.startswith(signs.variables)]:
        return f"it sets {own[0]}"
    if signs.image and (found := re.search(signs.image, image, re.IGNORECASE)):
        return f"its image's name has {found[0]}"
    return None


def _with_those_below(chosen: dict[str, str], process: Process) -> dict[str, str]:
    """Add the libraries that these run on, however indirectly."""
    found = dict(chosen)
    waiting = list(chosen)
    while waiting:
        library = LIBRARIES[waiting.pop()]
        for name in library.runs_on(process):
            if name not in found:
                found[name] = f"{library.title} runs on it"
                waiting.append(name)
    return {name: found[name] for name in LIBRARIES if name in found}


def _by_default(process: Process, env_names: Collection[str]) -> dict[str, str]:
    """Name NCCL or RCCL, which a job is taken to use unless it is seen at work with another library."""
    library = _collectives_of(process)
    if loaded := [name for name in sorted(process.mapped) if name.startswith(library.signs.linked)]:
        return {library.name: f"it has loaded {loaded[0]}"}
    return {library.name: _seen_in_spec(library, "", env_names) or _NO_SIGN}


def usage(
    process: Process,
    *,
    image: str,
    env_names: Collection[str],
    named: Collection[str],
    logged: Collection[str],
) -> Usage:
    """Find a container's libraries. Those that the user has named take the place of all that is seen."""
    if named:
        chosen = {
            name: f"{LIBRARIES[each].title} often uses it" for each in named for name in LIBRARIES[each].often
        }
        chosen |= dict.fromkeys(named, "--library names it")
        return Usage(_with_those_below(chosen, process))

    libraries = list(suited(process))
    at_work = {each.name: why for each in libraries if (why := _seen_at_work(each, process, logged))}
    hinted = {
        each.name: why
        for each in libraries
        if not each.signs.linked and (why := _seen_in_spec(each, image, env_names))
    }
    seen = hinted | at_work
    # An engine by itself moves nothing between nodes.
    if all(LIBRARIES[name].often for name in at_work):
        seen |= _by_default(process, env_names)
    likely = {name: "" for engine in hinted if engine not in at_work for name in LIBRARIES[engine].often}
    return Usage(_with_those_below(seen, process), frozenset(_with_those_below(likely, process)))
