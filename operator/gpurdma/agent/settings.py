"""What the chart and the command line can set. Times are in seconds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    gpus: tuple[str, ...] = ()
    nics: tuple[str, ...] = ()
    never_open_busy: bool = False
    accept_registration: bool = False
    gpu_access: str | None = None
    timeout: float = 30
    look_interval: float = 30
    heartbeat_interval: float = 600
    reprobe_interval: float = 6 * 3600
    retry_min: float = 10
    retry_max: float = 300
    stale_after: float = 3600
    boot_wait: float = 600
    flap_window: float = 3600
    flap_hold: float = 600
    restart_after: float = 600
    watch_timeout: float = 300
