"""`gpurdma crosscheck`: hold the probe's results against perftest's."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import typer

from gpurdma import __version__
from gpurdma.cli.durations import duration_option
from gpurdma.cli.machine import as_report, look
from gpurdma.cli.options import GpuOption, NicOption, PodResourcesOption, RootOption
from gpurdma.cli.output import Format, fail, print_data
from gpurdma.cli.render import grids, markdown
from gpurdma.diagnosis.judge import judge
from gpurdma.diagnosis.outcomes import Machine, Outcome
from gpurdma.diagnosis.rails import plan
from gpurdma.fleet import exit_codes
from gpurdma.model.observations import Gpu, Pair
from gpurdma.probe.occupancy import Occupancy
from gpurdma.probe.perftest import Perftest, PerftestUnfit
from gpurdma.probe.prober import Prober, ProbeSettings

_IN_USE = "not run: a GPU that this NIC serves is in use"


class RailComparison(TypedDict):
    """One rail, as the probe and as perftest found it. The rates are those of writes."""

    gpu: str
    nic: str
    probe: str
    perftest: str
    result: Literal["agree", "disagree", "not compared"]
    probeGbps: NotRequired[float]
    perftestGbps: NotRequired[float]


def _compare(
    machine: Machine, gpu: Gpu, pair: Pair, perftest: Perftest, occupancy: Occupancy
) -> RailComparison:
    """Run perftest on one rail, with host memory and then with the GPU's. A job may start before either run."""
    nic = machine.nic(pair)
    outcome = machine.pair_grounds(gpu, pair, "dmabuf").outcome
    row = RailComparison(
        gpu=gpu.pci, nic=nic.name, probe=grids.outcome_word(outcome), perftest="", result="not compared"
    )
    if pair.bandwidth and pair.bandwidth.write_gbps:
        row["probeGbps"] = pair.bandwidth.write_gbps
    if not gpu.maker.perftest_flags or gpu.mig:
        return row | {"perftest": "not run: it needs a whole NVIDIA GPU"}
    if gpu.held_by:
        return row | {"perftest": f"not run: the GPU is held by {', '.join(gpu.held_by)}"}
    if outcome is Outcome.UNKNOWN or gpu.busy is not False or not nic.testable:
        return row | {"perftest": "not run"}
    if not occupancy.free_nics([nic.name]):
        return row | {"perftest": _IN_USE}

    print(f"ib_write_bw: {nic.name} into GPU {gpu.pci}", file=sys.stderr)
    control = perftest.into_host(nic)
    if control.gbps is None:
        return row | {"perftest": f"fails with host memory too: {control.complaint}"}
    if not occupancy.free_nics([nic.name]):
        return row | {"perftest": _IN_USE}

    into_gpu = perftest.into_gpu(gpu, nic, pair)
    if into_gpu.gbps is None:
        row["perftest"] = f"fails: {into_gpu.complaint}"
    else:
        row["perftest"] = f"{into_gpu.gbps:g} Gb/s (host: {control.gbps:g})"
        row["perftestGbps"] = into_gpu.gbps
    perftest_passed = into_gpu.gbps is not None
    row["result"] = "agree" if outcome.passed == perftest_passed else "disagree"
    return row


def _cells(row: RailComparison) -> list[str]:
    ours = f"{row['probe']}, {row['probeGbps']:g} Gb/s" if "probeGbps" in row else row["probe"]
    return [row["gpu"], row["nic"], ours, row["perftest"], row["result"]]


def crosscheck(
    gpu: GpuOption = None,
    nic: NicOption = None,
    program: Annotated[
        str, typer.Option("--ib-write-bw", metavar="FILE", help="Where it is.")
    ] = "ib_write_bw",
    timeout: Annotated[
        float, duration_option("How long one call, or one run of ib_write_bw, may take.")
    ] = 60,
    root: RootOption = Path("/"),
    pod_resources_path: PodResourcesOption = None,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="How to print the result.")
    ] = Format.MARKDOWN,
) -> None:
    """Check the probe against `ib_write_bw --use_cuda_dmabuf`, on each rail whose GPUs are all idle.

    Exits 0 if they agree, 1 if they do not, 2 for a wrong call, 3 if nothing could be compared.
    """
    try:
        perftest = Perftest(program, timeout)
    except PerftestUnfit as error:
        fail(str(error))
    gpus = gpu or []
    nics = nic or []
    settings = ProbeSettings(root, timeout, busy_gpus="never", pod_resources_path=pod_resources_path)
    with closing(Prober(settings)) as prober:
        seen = look(prober.scan, root, gpus, nics)
        planned = plan(seen, gpus, nics)
        status = judge(prober.run(planned))
        machine = Machine(status)
        occupancy = prober.occupancy(planned)
        rows = [
            _compare(machine, each, pair, perftest, occupancy)
            for each in machine.gpus
            for pair in machine.rails[each.pci]
        ]
    report = as_report(status).to_json()
    if output in (Format.JSON, Format.YAML):
        print_data({"version": __version__, "comparisons": rows, "report": report}, output)
    else:
        grid = grids.Grid(["GPU", "NIC", "Probe", "ib_write_bw", "Result"], list(map(_cells, rows)))
        print(f"## gpurdma {__version__}: {status.path} ({status.reason})\n\n{markdown.table(grid)}\n")
        print(f"<details><summary>Report</summary>\n\n```json\n{json.dumps(report)}\n```\n\n</details>")
    codes = {exit_codes.OF_CROSSCHECK[row["result"]] for row in rows}
    compared = codes - {exit_codes.UNKNOWN}
    raise typer.Exit(exit_codes.of_fleet(compared) if compared else exit_codes.UNKNOWN)
