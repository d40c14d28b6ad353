"""The options that say what to test and how. Free of pydantic, so that `probe` can parse them first."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpurdma.cli.durations import duration_option

RootOption = Annotated[
    Path, typer.Option("--root", metavar="DIR", help="Where the machine's sys/ and proc/ are.")
]
GpuOption = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu", metavar="GPU", help="Only these GPUs: PCI address, index or glob; ^ leaves out. Repeatable."
    ),
]
NicOption = Annotated[
    list[str] | None,
    typer.Option(
        "--nic", metavar="NIC", help="Only these NICs: name, PCI address or glob; ^ leaves out. Repeatable."
    ),
]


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
