"""`gpurdma operator`."""

import math
import re
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpurdma.cli.durations import duration_option
from gpurdma.cli.logs import LogFormat, LogLevel, configure_logging
from gpurdma.cli.output import fail
from gpurdma.cli.sources import ContextOption, KubeconfigOption
from gpurdma.controller.settings import Settings
from gpurdma.model.labels import UNHEALTHY_TAINT

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_KEY = rf"({_DNS_LABEL}(\.{_DNS_LABEL})*/)?[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?"
"""That of a label or a taint."""


def _namespace(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(_DNS_LABEL, name):
        raise typer.BadParameter(f"{name!r} cannot be the name of a namespace")
    return name


def _taint_key(key: str | None) -> str | None:
    if key and not re.fullmatch(_KEY, key):
        raise typer.BadParameter(f"{key!r} is not a taint's key. Give it without a value or an effect")
    if key == UNHEALTHY_TAINT:
        raise typer.BadParameter(f"{key} is the taint of nodes that are not healthy. Choose another key")
    return key or None


def _label_key(key: str | None) -> str | None:
    if key and not re.fullmatch(_KEY, key):
        raise typer.BadParameter(f"{key!r} is not a label's key")
    return key or None


NamespaceOption = Annotated[
    str | None,
    typer.Option("--namespace", "-n", callback=_namespace, help="Where the DaemonSet and the Lease are."),
]
StartupTaintOption = Annotated[
    str | None,
    typer.Option(
        metavar="KEY", callback=_taint_key, help="The taint that new nodes keep until their verdict."
    ),
]


def operator(
    agent_template: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Make and keep the DaemonSets in this manifest.")
    ] = None,
    namespace: NamespaceOption = None,
    leader_elect: Annotated[bool, typer.Option("--leader-elect", help="Write only under a Lease.")] = False,
    lease_duration: Annotated[
        float, duration_option("How long a standby waits for a silent leader.")
    ] = Settings.lease_duration,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /metrics, /healthz and /readyz.")
    ] = None,
    metrics_address: Annotated[str | None, typer.Option(help="Listen on this address, not on all.")] = None,
    stale_after: Annotated[
        float, duration_option("Remove a node's labels when its agent is silent for this long.")
    ] = Settings.stale_after,
    startup_taint: StartupTaintOption = None,
    startup_timeout: Annotated[
        float, duration_option("A tainted node without a verdict counts as failed after this.")
    ] = Settings.startup_timeout,
    keep_taint_on_failure: Annotated[
        bool, typer.Option("--keep-taint-on-failure", help="Lift the taint only from capable nodes.")
    ] = False,
    node_taint: Annotated[
        bool,
        typer.Option("--node-taint", help="Taint each node that is not healthy. Without it, untaint them."),
    ] = False,
    node_taint_max_percent: Annotated[
        int, typer.Option(min=1, max=100, help="Taint at most this share of the nodes with GPUs.")
    ] = Settings.node_taint_max_percent,
    node_taint_after: Annotated[
        float, duration_option("Taint a node once it has been unhealthy for this long.", zero=True)
    ] = Settings.node_taint_after,
    node_condition: Annotated[
        bool, typer.Option("--node-condition", help="Keep the Node condition GpuRdmaProblem.")
    ] = False,
    node_condition_max_percent: Annotated[
        int, typer.Option(min=1, max=100, help="Make it True on at most this share of the nodes with GPUs.")
    ] = Settings.node_condition_max_percent,
    device_taints: Annotated[
        bool, typer.Option("--device-taints", help="Keep a DeviceTaintRule for each GPU that fails.")
    ] = False,
    device_taints_max_percent: Annotated[
        int,
        typer.Option(min=1, max=100, help="Taint at most this share of the fleet's GPUs, and of its nodes."),
    ] = Settings.device_taints_max_percent,
    device_taints_owner: Annotated[
        str | None, typer.Option(metavar="CLUSTERROLE", help="The rules are deleted with this ClusterRole.")
    ] = None,
    link_checks: Annotated[
        bool, typer.Option("--link-checks/--no-link-checks", help="Check the links between nodes unasked.")
    ] = Settings.link_checks,
    link_check_interval: Annotated[
        float, duration_option("Check each node's links at least this often.")
    ] = Settings.link_check_interval,
    link_check_traffic_class: Annotated[
        int, typer.Option(min=0, max=255, help="The traffic class of those checks: DSCP times 4, plus ECN.")
    ] = Settings.link_check_traffic_class,
    link_check_group_by: Annotated[
        str | None,
        typer.Option(metavar="LABEL", callback=_label_key, help="Pair only nodes that agree in this label."),
    ] = None,
    agent_start_timeout: Annotated[
        float, duration_option("Report an agent's pod that is still pending after this.")
    ] = Settings.agent_start_timeout,
    watch_timeout: Annotated[
        float, duration_option("Renew each watch this often, which uncovers one that has gone silent.")
    ] = Settings.watch_timeout,
    log_format: Annotated[LogFormat, typer.Option(help="How to write the log.")] = LogFormat.JSON,
    log_level: Annotated[LogLevel, typer.Option(help="The least that is logged.")] = LogLevel.INFO,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Label Nodes from their reports. The chart runs this."""
    # A container's first process ignores a signal that it has no handler for, and the imports take a second.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    import asyncio

    from gpurdma.controller.daemonsets.templates import TemplateError
    from gpurdma.controller.manager import CannotListen, Operator
    from gpurdma.kube.credentials import ClusterError, find_credentials

    configure_logging(log_format, log_level)
    settings = Settings(
        stale_after=stale_after,
        startup_taint=startup_taint,
        startup_timeout=startup_timeout,
        keep_taint_on_failure=keep_taint_on_failure,
        node_taint=node_taint,
        node_taint_max_percent=node_taint_max_percent,
        node_taint_after=node_taint_after,
        node_condition=node_condition,
        node_condition_max_percent=node_condition_max_percent,
        device_taints=device_taints,
        device_taints_max_percent=device_taints_max_percent,
        device_taints_owner=device_taints_owner,
        link_checks=link_checks,
        link_check_interval=link_check_interval,
        link_check_traffic_class=link_check_traffic_class,
        link_check_group_by=link_check_group_by,
        agent_template=agent_template,
        agent_start_timeout=agent_start_timeout,
        namespace=namespace,
        leader_elect=leader_elect,
        lease_duration=lease_duration,
        metrics_address=metrics_address,
        metrics_port=metrics_port,
        watch_timeout=math.ceil(watch_timeout),
    )
    try:
        asyncio.run(Operator(settings, lambda: find_credentials(kubeconfig, context)).run())
    except (CannotListen, ClusterError, TemplateError) as error:
        fail(str(error))
