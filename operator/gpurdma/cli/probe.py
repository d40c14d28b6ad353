"""`gpurdma probe`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpurdma.cli.durations import duration_option
from gpurdma.cli.machine import GpuOption, NicOption, RootOption, as_report, look
from gpurdma.cli.output import EXIT_CODES, Format, FormatOption
from gpurdma.cli.report.printing import prepare, print_reports
from gpurdma.diagnosis.rails import plan
from gpurdma.probe.running import Prober, ProbeSettings, Progress


class BusyGpus(StrEnum):
    WHEN_SAFE = "when-safe"
    NEVER = "never"


BusyGpusOption = Annotated[
    BusyGpus,
    typer.Option(help="Whether to test a GPU in use. when-safe needs 4 GiB free, and no exclusive mode."),
]
AcceptRegistrationOption = Annotated[
    bool,
    typer.Option(
        "--accept-registration",
        help="Let registration alone pass on a NIC whose loopback connects and then fails.",
    ),
]
TimeoutOption = Annotated[float, duration_option("How long one call may take before its worker is killed.")]


@contextmanager
def _progress(gpus: list[str]) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda gpu, doing: None
        return
    from rich.live import Live
    from rich.text import Text

    from gpurdma.cli.terminal import console
    from gpurdma.model.text import printable

    states: dict[str, str | None] = dict.fromkeys(gpus, "waiting")

    def view() -> Text:
        return Text("\n".join(printable(f"{gpu}  {doing or 'done'}") for gpu, doing in states.items()))

    with Live(console=console(stderr=True), get_renderable=view, transient=True, refresh_per_second=10):
        yield states.__setitem__


def probe(
    gpu: GpuOption = None,
    nic: NicOption = None,
    all_pairs: Annotated[
        bool,
        typer.Option(
            "--all-pairs", help="Test every NIC, not only the rails. Far pairs can raise PCIe faults."
        ),
    ] = False,
    busy_gpus: BusyGpusOption = BusyGpus.WHEN_SAFE,
    accept_registration: AcceptRegistrationOption = False,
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
    with closing(Prober(ProbeSettings(root, timeout, busy_gpus.value, accept_registration))) as prober:
        seen = look(prober.scan, root, gpus, nics)
        planned = plan(seen, gpus, nics, all_pairs)
        with _progress([each.pci for each in planned.gpus or ()]) as progress:
            prepare(output)
            observed = prober.run(planned, progress=progress)
    from gpurdma.diagnosis.judge import judge

    status = judge(observed)
    print_reports([as_report(status)], output, untested=seen.pairs or ())
    raise typer.Exit(EXIT_CODES[status.path])
