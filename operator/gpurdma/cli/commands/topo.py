"""`gpurdma topo`: draw this machine without testing it."""

from pathlib import Path

import typer

from gpurdma.cli.machine import as_report, look
from gpurdma.cli.options import (
    ExpectOption,
    GpuOption,
    IgnoreFindingOption,
    NicOption,
    RootOption,
    StrictOption,
    read_expect,
    read_ignored,
)
from gpurdma.cli.output import Format, FormatOption, fail
from gpurdma.cli.render.reports import print_report
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.rails import plan
from gpurdma.fleet import exit_codes
from gpurdma.host.scanning import scan


def topo(
    gpu: GpuOption = None,
    nic: NicOption = None,
    expect: ExpectOption = None,
    ignore_finding: IgnoreFindingOption = None,
    strict: StrictOption = False,
    root: RootOption = Path("/"),
    output: FormatOption = Format.TABLE,
) -> None:
    """Draw this machine's GPUs, NICs and rails from sysfs. Touches no device."""
    gpus = gpu or []
    nics = nic or []
    expected = read_expect(expect)
    ignored = read_ignored(ignore_finding)
    if expected and (expected.path or expected.bandwidth_gbps):
        fail("--expect: topo tests nothing, so path and bandwidthGbps need `gpurdma probe`")
    seen = look(scan, root, gpus, nics)
    planned = plan(seen, gpus, nics, all_pairs=True)
    status = judge(planned.but(expect=expected, ignored_findings=ignored))
    print_report(as_report(status), output)
    if strict and any(finding.fault for finding in status.findings):
        raise typer.Exit(exit_codes.FAILED)
