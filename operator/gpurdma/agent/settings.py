"""The agent's settings. Free of pydantic, so that its command can take its defaults from here."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpurdma.model.expectations import Expect


@dataclass(frozen=True)
class AgentSettings:
    """What the chart and the command line can set. Times are in seconds."""

    node: str | None = None
    gpus: tuple[str, ...] = ()
    nics: tuple[str, ...] = ()
    never_open_busy: bool = True
    accept_registration: bool = False
    expect: "Expect | None" = None
    ignored_findings: list[str] | None = None
    bandwidth: bool = True
    users: bool = True
    gpu_access: str | None = None
    health_file: Path | None = None
    timeout: float = 30
    look_interval: float = 30
    heartbeat_interval: float = 600
    reprobe_interval: float = 6 * 3600
    retry_min: float = 10
    retry_max: float = 300
    stale_after: float = 3600
    boot_wait: float = 600
    flap_window: float = 3600
    flap_hold: float = 6 * 3600
    restart_after: float = 600
    watch_timeout: float = 300
