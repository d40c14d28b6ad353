"""What the operator was told on its command line. Times are in seconds."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """The flags of `gpurdma operator`, with their defaults."""

    stale_after: float = 3600
    startup_taint: str | None = None
    startup_timeout: float = 900
    keep_taint_on_failure: bool = False
    node_taint: bool = False
    node_taint_max_percent: int = 10
    node_taint_after: float = 120
    node_condition: bool = False
    node_condition_max_percent: int = 100
    device_taints: bool = False
    device_taints_max_percent: int = 10
    device_taints_owner: str | None = None
    link_checks: bool = True
    link_check_interval: float = 6 * 3600
    link_check_traffic_class: int = 0
    link_check_group_by: str | None = None
    agent_template: Path | None = None
    agent_start_timeout: float = 300
    namespace: str | None = None
    leader_elect: bool = False
    lease_duration: float = 15
    metrics_address: str | None = None
    metrics_port: int | None = None
    watch_timeout: int = 60
