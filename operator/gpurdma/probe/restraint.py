"""What the agent's memory adds to a probe's settings. It is apart from the prober, so that pure code can make one."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Restraint:
    """The GPUs that each restraint holds for, by their addresses."""

    spare: set[str] = field(default_factory=set)
    """Not to be opened while they are in use, even where that looks safe."""
    spare_exclusive: set[str] = field(default_factory=set)
    """Not to be opened in exclusive mode."""
    controlled: set[str] = field(default_factory=set)
    """While they are in use, their NICs need no control: these have just had one."""
