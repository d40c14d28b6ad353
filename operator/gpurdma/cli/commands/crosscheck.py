"""`gpurdma crosscheck`."""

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
from gpurdma.model.observations import Gpu, Pair
from gpurdma.probe.occupancy import Occupancy
from gpurdma.probe.perftest import Perftest, PerftestUnfit
from gpurdma.probe.prober import Prober, ProbeSettings

_IN_USE = "not run: a GPU that this NIC serves is in use"


class Comparison(TypedDict):
    """One rail, as the probe and as perftest found it. The rates are those of writes."""

    gpu: str
    nic: str
    probe: str
    perftest: str
    result: Literal["agree", "disagree", "not compared"]
    probeGbps: NotRequired[float]
    perftestGbps: NotRequired[float]


def _compare(machine: Machine, gpu: Gpu, pair: Pair, perftest: Perftest, occupancy: Occupancy) -> Comparison:
    """Run perftest on one rail, with host memory and then with the GPU's. A job may start before either run."""
    nic, outcome = machine.nic(pair), machine.pair_grounds(gpu, pair, "dmabuf").outcome
    row = Comparison(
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
    if (control := perftest.into_host(nic)).gbps is None:
        return row | {"perftest": f"fails with host memory too: {control.complaint}"}
    if not occupancy.free_nics([nic.name]):
        return row | {"perftest": _IN_USE}
    run = perftest.into_gpu(gpu, nic, pair)
    if run.gbps is not None:
        row["perftestGbps"] = run.gbps
    said = f"fails: {run.complaint}" if run.gbps is None else f"{run.gbps:g} Gb/s (host: {control.gbps:g})"
    return row | {
        "perftest": said,
        "result": "agree" if outcome.passed == (run.gbps is not None) else "disagree",
    }


def _cells(row: Comparison) -> list[str]:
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
    gpus, nics = gpu or [], nic or []
    settings = ProbeSettings(root, timeout, busy_gpus="never", pod_resources_path=pod_resources_path)
    with closing(Prober(settings)) as prober:
        planned = plan(look(prober.scan, root, gpus, nics), gpus, nics)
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
    results = {row["result"] for row in rows}
    raise typer.Exit(1 if "disagree" in results else 0 if "agree" in results else 3)
