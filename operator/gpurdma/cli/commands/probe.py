"""`gpurdma probe`. The model is imported late, while the first worker is starting up."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from gpurdma.cli.imports import importing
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
    StrictOption,
    TimeoutOption,
    read_expect,
    read_ignored,
)
from gpurdma.cli.output import Format, FormatOption
from gpurdma.fleet.exit_codes import exit_code
from gpurdma.probe.supervisor import Supervisor


def probe(
    gpu: GpuOption = None,
    nic: NicOption = None,
    all_pairs: Annotated[
        bool,
        typer.Option(
            "--all-pairs", help="Test every NIC, not only the rails. Far pairs can raise PCIe faults."
        ),
    ] = False,
    busy_gpus: BusyGpusOption = BusyGpus.NEVER,
    pod_resources_path: PodResourcesOption = None,
    accept_registration: AcceptRegistrationOption = False,
    no_bandwidth: Annotated[bool, typer.Option("--no-bandwidth", help="Do not time the idle rails.")] = False,
    expect: ExpectOption = None,
    ignore_finding: IgnoreFindingOption = None,
    strict: StrictOption = False,
    timeout: TimeoutOption = 30,
    root: RootOption = Path("/"),
    output: FormatOption = Format.TABLE,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show what workers and drivers print.")
    ] = False,
) -> None:
    """Try GPUDirect RDMA on this machine. Needs no cluster.

    Exits 0 for a capable node, 1 for none or partial, 2 for a wrong call, 3 for unknown.
    """
    logging.basicConfig(format="%(message)s", level=logging.INFO if verbose else logging.WARNING)
    gpus, nics = gpu or [], nic or []
    with closing(Supervisor(timeout)) as supervisor:
        supervisor.start_ahead()
        with importing():
            from gpurdma.cli.machine import as_report, look
            from gpurdma.cli.render.progress import showing_progress
            from gpurdma.cli.render.reports import prepare, print_reports
            from gpurdma.diagnosis.rails import plan
            from gpurdma.probe.prober import Prober, ProbeSettings
        expected, ignored = read_expect(expect), read_ignored(ignore_finding)
        settings = ProbeSettings(
            root, timeout, busy_gpus.value, accept_registration, not no_bandwidth, pod_resources_path
        )
        prober = Prober(settings, supervisor)
        seen = look(prober.scan, root, gpus, nics)
        planned = plan(seen, gpus, nics, all_pairs)
        with showing_progress([each.pci for each in planned.known_gpus]) as progress:
            prepare(output)
            observed = prober.run(planned, progress=progress)
    from gpurdma.diagnosis.judge import judge

    status = judge(observed.but(expect=expected, ignored_findings=ignored))
    print_reports([as_report(status)], output, untested=seen.known_pairs)
    raise typer.Exit(exit_code(status, strict=strict))
