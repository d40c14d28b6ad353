"""`gpurdma topo`."""

from pathlib import Path

from gpurdma.cli.machine import as_report, look
from gpurdma.cli.options import GpuOption, NicOption, RootOption
from gpurdma.cli.output import Format, FormatOption
from gpurdma.cli.render.reports import print_reports
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.rails import plan
from gpurdma.host.scanning import scan


def topo(
    gpu: GpuOption = None,
    nic: NicOption = None,
    root: RootOption = Path("/"),
    output: FormatOption = Format.TABLE,
) -> None:
    """Draw this machine's GPUs, NICs and rails from sysfs. Touches no device."""
    gpus, nics = gpu or [], nic or []
    print_reports([as_report(judge(plan(look(scan, root, gpus, nics), gpus, nics, all_pairs=True)))], output)
