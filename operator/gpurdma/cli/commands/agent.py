"""`gpurdma agent`: what the DaemonSet runs."""

import signal
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gpurdma.agent.settings import AgentSettings
from gpurdma.cli.durations import duration_option
from gpurdma.cli.logs import LogFormat, LogLevel, configure_logging
from gpurdma.cli.options import (
    AcceptRegistrationOption,
    BusyGpus,
    BusyGpusOption,
    ExpectOption,
    GpuOption,
    IgnoreFindingOption,
    NicOption,
    PodResourcesOption,
    RootOption,
    TimeoutOption,
    read_expect,
    read_ignored,
)
from gpurdma.cli.output import fail
from gpurdma.cli.sources import NODE_NAME, ContextOption, KubeconfigOption


def agent(
    node_name: Annotated[str, typer.Option(metavar="NAME", help="The Node that this machine is.")],
    root: RootOption = Path("/"),
    gpu: GpuOption = None,
    nic: NicOption = None,
    busy_gpus: BusyGpusOption = BusyGpus.NEVER,
    pod_resources_path: PodResourcesOption = None,
    accept_registration: AcceptRegistrationOption = False,
    expect: ExpectOption = None,
    ignore_finding: IgnoreFindingOption = None,
    bandwidth: Annotated[bool, typer.Option(help="Time each rail of an idle GPU.")] = True,
    users: Annotated[bool, typer.Option(help="Report which pods have GPUDirect now.")] = True,
    gpu_access: Annotated[
        str | None, typer.Option(metavar="NAME", help="The chart's agent.gpuAccess. Lets the agent restart.")
    ] = None,
    timeout: TimeoutOption = AgentSettings.timeout,
    look_interval: Annotated[
        float, duration_option("How often to look at sysfs. Drops and retries are read every 10s at least.")
    ] = AgentSettings.look_interval,
    heartbeat_interval: Annotated[
        float, duration_option("How often to show that the report still holds.")
    ] = AgentSettings.heartbeat_interval,
    reprobe_interval: Annotated[
        float, duration_option("How often to probe idle GPUs again.")
    ] = AgentSettings.reprobe_interval,
    retry_min: Annotated[
        float, duration_option("The first wait after a probe could not test.")
    ] = AgentSettings.retry_min,
    retry_max: Annotated[float, duration_option("The longest such wait.")] = AgentSettings.retry_max,
    stale_after: Annotated[
        float, duration_option("How long results are kept while probes cannot test.")
    ] = AgentSettings.stale_after,
    boot_wait: Annotated[
        float, duration_option("How long after boot a NIC may be missing or down.", zero=True)
    ] = AgentSettings.boot_wait,
    flap_window: Annotated[
        float, duration_option("A link that drops three times within this is flapping.", zero=True)
    ] = AgentSettings.flap_window,
    flap_hold: Annotated[
        float, duration_option("How long a flapping link must stay up.", zero=True)
    ] = AgentSettings.flap_hold,
    restart_after: Annotated[
        float, duration_option("How long to run without the driver's libraries before a restart.")
    ] = AgentSettings.restart_after,
    watch_timeout: Annotated[
        float, duration_option("Renew the watch this often, which uncovers one that has gone silent.")
    ] = AgentSettings.watch_timeout,
    health_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Touch this file while the agent is at work.")
    ] = None,
    log_format: Annotated[LogFormat, typer.Option(help="How to write the log.")] = LogFormat.JSON,
    log_level: Annotated[LogLevel, typer.Option(help="The least that is logged.")] = LogLevel.INFO,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Probe this node and keep its report true. The chart runs this."""
    from gpurdma.agent.loop import Agent
    from gpurdma.host.scanning import NoSysfs
    from gpurdma.kube.client import Client
    from gpurdma.kube.credentials import ClusterError, find_credentials
    from gpurdma.kubelet.claims import claim_finder
    from gpurdma.probe.prober import Prober, ProbeSettings

    if not NODE_NAME.fullmatch(node_name):
        fail(f"{node_name!r} cannot be the name of a node")
    if retry_min > retry_max:
        fail("--retry-min is longer than --retry-max")
    if heartbeat_interval >= stale_after:
        fail(
            "--heartbeat-interval must be shorter than --stale-after, or a healthy agent would count as silent"
        )
    settings = AgentSettings(
        node=node_name,
        gpus=tuple(gpu or ()),
        nics=tuple(nic or ()),
        never_open_busy=busy_gpus is BusyGpus.NEVER,
        accept_registration=accept_registration,
        expect=read_expect(expect),
        ignored_findings=read_ignored(ignore_finding),
        bandwidth=bandwidth,
        users=users,
        gpu_access=gpu_access,
        health_file=health_file,
        timeout=timeout,
        look_interval=look_interval,
        heartbeat_interval=heartbeat_interval,
        reprobe_interval=reprobe_interval,
        retry_min=retry_min,
        retry_max=retry_max,
        stale_after=stale_after,
        boot_wait=boot_wait,
        flap_window=flap_window,
        flap_hold=flap_hold,
        restart_after=restart_after,
        watch_timeout=watch_timeout,
    )
    configure_logging(log_format, log_level)
    # As a container's first process it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    probe_settings = ProbeSettings(
        root, timeout, busy_gpus.value, bandwidth=bandwidth, pod_resources_path=pod_resources_path
    )
    try:
        # The loop does its own retrying, and must not wait long on any one call.
        client = Client(partial(find_credentials, kubeconfig, context), timeout=10, attempts=2)
        with closing(Prober(probe_settings, find_claim=claim_finder(client))) as prober:
            Agent(client, node_name, prober, settings).run()
    except (ClusterError, NoSysfs) as error:
        fail(str(error))
    except OSError as error:
        if health_file is None or error.filename != str(health_file):
            raise
        fail(f"cannot touch the health file {health_file}: {error.strerror}")
