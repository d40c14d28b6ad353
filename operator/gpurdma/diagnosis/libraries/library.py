"""What is known of one communication library."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpurdma.diagnosis.libraries.log_format import LogFormat
from gpurdma.diagnosis.libraries.process import Process
from gpurdma.diagnosis.libraries.row import Row
from gpurdma.diagnosis.libraries.rules import GidVariable, Rule, Switch
from gpurdma.diagnosis.libraries.wiring import Wiring


@dataclass(frozen=True, kw_only=True)
class Signs:
    """What shows that a container uses a library. A file is known by how its name starts."""

    command: str = ""
    """A pattern for its command. The part to quote is its last group, or else all that it matches."""
    image: str = ""
    """A pattern for its image's name."""
    variables: tuple[str, ...] = ()
    """How the names of the library's own variables start."""
    mapped: tuple[str, ...] = ()
    """The files that are loaded when it is used."""
    linked: tuple[str, ...] = ()
    """The files that PyTorch loads whether or not it is used. Only NCCL and RCCL have them."""
    serves_launchers: bool = False
    """MPI loads it to start a job of NCCL's, so beside NCCL its files show nothing."""


def _on_nothing(process: Process) -> Sequence[str]:
    return ()


@dataclass(frozen=True, kw_only=True)
class Library:
    """One communication library."""

    name: str
    """What a report and the command line call it."""
    title: str
    """What a sentence calls it."""
    vendor: str | None = None
    """The maker of the GPUs that it runs on, where it serves only one."""
    signs: Signs = Signs()
    runs_on: Callable[[Process], Sequence[str]] = _on_nothing
    """Names the libraries that it uses in this process."""
    often: Sequence[str] = ()
    """Of an engine: the libraries that it most often uses between nodes."""
    rules: Sequence[Rule] = ()
    reads: Sequence[str] = ()
    """The variables that its rules read, beside those of its switches."""
    gid_variables: Sequence[GidVariable] = ()
    """It heeds the first of these that is set."""
    meaning: Callable[[str], object] = str
    """Reads a value that its advice sets, so that two spellings of it are equal."""
    advice: Sequence[Row] = ()
    for_every_job: bool = False
    """Its advice concerns a job whatever libraries that uses."""
    settings_from: Sequence[str] = ()
    """The libraries whose settings are printed with its own."""
    device_map: Callable[[Wiring], Iterable[Row]] | None = None
    """Writes which NIC serves each GPU, in the form that it takes."""
    log: LogFormat | None = None

    @property
    def variables(self) -> set[str]:
        """Every variable that is read for it."""
        return {
            *self.reads,
            *(rule.name for rule in self.rules if isinstance(rule, Switch)),
            *(variable.name for variable in self.gid_variables),
            *(name for row in self.advice for name in (*row.env, *row.settled_by)),
        }
