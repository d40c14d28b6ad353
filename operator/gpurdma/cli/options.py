"""The options that say what to test and how. Free of pydantic, so that `probe` can parse them first."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpurdma.cli.completion import complete_codes, complete_expectations
from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import fail

if TYPE_CHECKING:
    from gpurdma.model.expectations import Expect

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
    """Whether a GPU that is in use may be tested."""

    WHEN_SAFE = "when-safe"
    NEVER = "never"


BusyGpusOption = Annotated[
    BusyGpus,
    typer.Option(
        help="Whether to test a GPU in use. when-safe opens one that has 4 GiB free, and takes over 500 MiB of it for "
        "a moment: a job that needs that memory just then dies."
    ),
]
PodResourcesOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The folder of the socket on which the kubelet says which GPUs are given to pods. By default "
        "var/lib/kubelet/pod-resources, below --root.",
    ),
]
AcceptRegistrationOption = Annotated[
    bool,
    typer.Option(
        "--accept-registration",
        help="Let registration alone pass on a NIC whose loopback connects and then fails.",
    ),
]
TimeoutOption = Annotated[float, duration_option("How long one call may take before its worker is killed.")]
ExpectOption = Annotated[
    list[str] | None,
    typer.Option(
        "--expect",
        metavar="KEY=VALUE,...",
        help="What the node should have, as gpus=8,gbps=400. The keys are path, gpus, railsPerGpu, gbps,"
        " bandwidthGbps and distance. Repeatable.",
        autocompletion=complete_expectations,
    ),
]
IgnoreFindingOption = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-finding",
        metavar="CODE,...",
        help="Keep these findings as information, which leaves the node healthy. Repeatable.",
        autocompletion=complete_codes,
    ),
]
StrictOption = Annotated[
    bool, typer.Option("--strict", help="Exit 1 for a fault too, such as a missed expectation.")
]


def read_expect(given: list[str] | None) -> "Expect | None":
    """Read an `ExpectOption`, and return None if it expects nothing. A wrong one ends the command."""
    from gpurdma.model.expectations import parse_expect

    try:
        expect = parse_expect(",".join(given or []))
    except ValueError as error:
        fail(f"--expect: {error}")
    return expect if expect.to_json() else None


def read_ignored(given: list[str] | None) -> list[str] | None:
    """Read an `IgnoreFindingOption` into sorted codes, or None if it has none. A wrong one ends the command."""
    codes = sorted({code.strip() for code in ",".join(given or []).split(",")} - {""})
    if not codes:
        return None
    from gpurdma.diagnosis.findings.catalog import RULES

    valid = sorted({rule.code for rule in RULES})
    if unknown := [code for code in codes if code not in valid]:
        fail(
            f"--ignore-finding: there is no finding named {', '.join(unknown)}. Choose from {', '.join(valid)}."
        )
    return codes
