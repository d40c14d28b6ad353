"""`gpurdma probe`: test this machine. The model is imported late, while the first worker is starting up."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from gpurdma.fleet import exit_codes
from gpurdma.model.text import printable
from gpurdma.probe.supervisor import Supervisor

if TYPE_CHECKING:
    from gpurdma.model.resource import Status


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
    gpus = gpu or []
    nics = nic or []
    with closing(Supervisor(timeout)) as supervisor:
        supervisor.start_ahead()
        with importing():
            from gpurdma.cli.machine import as_report, look
            from gpurdma.cli.render.reports import prepare, print_report
            from gpurdma.diagnosis.rails import plan
            from gpurdma.probe.prober import Prober, ProbeSettings
        expected = read_expect(expect)
        ignored = read_ignored(ignore_finding)
        settings = ProbeSettings(
            root, timeout, busy_gpus.value, accept_registration, not no_bandwidth, pod_resources_path
        )
        prober = Prober(settings, supervisor)
        seen = look(prober.scan, root, gpus, nics)
        planned = plan(seen, gpus, nics, all_pairs)
        with _showing_progress([each.pci for each in planned.known_gpus]) as progress:
            prepare(output)
            observed = prober.run(planned, progress=progress)
    from gpurdma.diagnosis.judge import judge

    status = judge(observed.but(expect=expected, ignored_findings=ignored))
    print_report(as_report(status), output, untested=seen.known_pairs)
    if output is Format.TABLE:
        _print_note_on_own_calls(status)
    raise typer.Exit(exit_codes.of_status(status, strict=strict))


def _print_note_on_own_calls(status: "Status") -> None:
    """Answer whoever came because their own ibv_reg_mr fails, where the report has no finding about that."""
    from rich.text import Text

    from gpurdma.cli.render import terminal
    from gpurdma.diagnosis.findings.bad_address import note_on_own_calls
    from gpurdma.diagnosis.outcomes import Machine

    if note := note_on_own_calls(Machine(status)):
        screen = terminal.console()
        terminal.show(screen, [Text(), *terminal.wrapped(screen, note, style="dim")])


@contextmanager
def _showing_progress(gpus: list[str]) -> Iterator[Callable[[str, str | None], None]]:
    """Give a function that is told what each GPU's worker is doing, and shows it if there is a terminal."""
    if not sys.stderr.isatty():
        yield lambda gpu, doing: None
        return
    from rich.live import Live
    from rich.text import Text

    from gpurdma.cli.render.terminal import console

    states: dict[str, str | None] = dict.fromkeys(gpus, "waiting")

    def view() -> Text:
        return Text("\n".join(printable(f"{gpu}  {doing or 'done'}") for gpu, doing in states.items()))

    with Live(console=console(stderr=True), get_renderable=view, transient=True, refresh_per_second=10):
        yield states.__setitem__
