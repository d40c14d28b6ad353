"""`gpurdma prune`: remove what an installation has left in the cluster."""

from typing import Annotated

import typer

from gpurdma.cli.commands.operator import NamespaceOption, StartupTaintOption
from gpurdma.cli.durations import duration_option
from gpurdma.cli.output import fail
from gpurdma.cli.sources import ContextOption, KubeconfigOption


def prune(
    namespace: NamespaceOption = None,
    startup_taint: StartupTaintOption = None,
    timeout: Annotated[float, duration_option("How long to wait for the operator to stop.")] = 120,
    only_condition: Annotated[
        bool, typer.Option("--only-condition", help="Remove just the Node condition, once it is turned off.")
    ] = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Remove the agents, reports, labels, taints and condition. `helm uninstall` runs this.

    It removes nothing while an operator runs, or while a namespace other than the one named holds the installation.
    """
    from gpurdma.cli.prune import prune as remove_everything
    from gpurdma.controller.remediation.removal import remove_conditions
    from gpurdma.kube.client import Client
    from gpurdma.kube.credentials import ClusterError, find_credentials

    try:
        client = Client(lambda: find_credentials(kubeconfig, context), attempts=5)
        if only_condition:
            print(f"Conditions removed: {remove_conditions(client)}")
            return
        for line in remove_everything(client, namespace, startup_taint, timeout):
            print(line, flush=True)
    except ClusterError as error:
        fail(str(error))
