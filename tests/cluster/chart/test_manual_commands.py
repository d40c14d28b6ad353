"""Every command in the manual is run here through a shell, is run by another test, or is listed as not run.

The cluster is the demo's: a real control plane and operator, with made-up nodes.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from demo.busy import BAD_NODE, BUSY, add_busy_nodes, cut_a_cable, start_job
from demo.rack import add_rack
from gpurdma.model.base import format_time, now
from tests.lab import chart
from tests.lab.api import NODES, REPORTS
from tests.lab.control_plane import ControlPlane
from tests.lab.job_logs import as_bytes, nccl_job
from tests.lab.manual import PAGES, commands_of
from tests.lab.processes import free_port
from tests.lab.tools import ROOT, search_path

IN_THE_MANUAL = {command for page in PAGES for command in commands_of(page)}

# Each has its exit code, and something that it prints.
WITH_A_BAD_CABLE = {
    "kubectl get capability": (0, r"rack9-4 +dmabuf"),
    "kubectl get capability gpu-1 gpu-2 gpu-3 gpu-4": (0, r"gpu-3 .* false +FailedCheck"),
    "kubectl get nodes -l gpurdma.io/healthy=false -L gpurdma.io/fault": (0, r"gpu-3 .* FailedCheck"),
    "kubectl get nodes -l '!gpurdma.io/path'": (0, r"no-agent"),
    "kubectl get gpurdmacapability NODE -o jsonpath='{.status.users}'": (0, r'"transport":"host"'),
    "kubectl gpurdma status": (0, r"unhealthy +1 +gpu-3"),
    "kubectl gpurdma status --pods job-name=llama": (0, r"^4 nodes"),
    "kubectl gpurdma explain gpu-23": (0, r"mlx5_7"),
    "kubectl gpurdma explain job/train": (1, r"mlx5_5 of gpu-3"),
    "kubectl gpurdma explain job/NAME": (1, r"mlx5_5 of gpu-3"),
    "kubectl gpurdma explain job/train [-n NAMESPACE]": (1, r"mlx5_5 of gpu-3"),
    "kubectl gpurdma explain --pods app=llama": (1, r"mlx5_5 of gpu-3"),
    "kubectl gpurdma explain pod/NAME [-n NAMESPACE] [-c CONTAINER] [--library LIBRARY]": (1, r"FailedCheck"),
    "kubectl gpurdma history --pods job-name=train --since 2h": (0, r"gpu-3 .*The link went down"),
    "gpurdma explain --log train.log": (0, r"gpudirect"),
    "kubectl gpurdma explain gpu-7 --log prefill.log": (1, r"JobUsesTcp"),
    "kubectl gpurdma explain gpu-0 --env vllm | grep -v '^#'": (0, r"^\w.*=.*"),
    "kubectl gpurdma explain -l pool=h100 --env nccl -o configmap | kubectl apply -n jobs -f -": (
        0,
        r"created",
    ),
    "kubectl gpurdma diff before.json": (1, r"1 worse"),
    "gpurdma status -f /shared/gpurdma": (0, r"unhealthy +1 +gpu-3"),
    "cp -r /shared/gpurdma before": (0, r"^$"),
    "gpurdma diff before /shared/gpurdma": (0, r"^4 nodes"),
    "kubectl gpurdma check -l rack=r9 --expect gpus=8,gbps=400": (1, r"MtuMismatch"),
    "kubectl gpurdma check --show check-5d0e91b7 -o markdown": (1, r"MtuMismatch"),
}
SAVING = "kubectl get capability -o json > before.json"
AFTER_THE_REPAIR = {
    "kubectl gpurdma verify gpu-3": (0, r"gpu-3 +healthy"),
    "kubectl gpurdma verify rack9-3": (0, r"gpu-1 +healthy"),
    "kubectl gpurdma reprobe gpu-3 --relearn --wait": (0, r"gpu-3"),
    "kubectl gpurdma reprobe gpu-17 --relearn --wait": (0, r"gpu-1"),
    """kubectl patch capability NODE --type=merge -p '{"spec": {"failedCheck": null}}'""": (0, r"patched"),
    "kubectl create serviceaccount gpurdma-verify -n nvsentinel": (0, r"created"),
    "kubectl create clusterrolebinding gpurdma-verify --clusterrole gpurdma-maintainer "
    "--serviceaccount nvsentinel:gpurdma-verify": (0, r"created"),
    "kubectl create clusterrolebinding nightly-check --clusterrole=gpurdma-checker "
    "--serviceaccount=default:nightly-check": (0, r"created"),
}
APPLYING = {
    "helm template gpurdma charts/gpurdma --namespace gpurdma --set agent.gpuAccess=runtimeClass "
    "--set agent.nodes=gpu --set image.repository=registry.example.com/gpurdma "
    "| kubectl apply -f -": (0, r"deployment.* created"),
}
CLEANING_UP = {
    "kubectl taint node NODE gpurdma.io/unhealthy:NoSchedule-": (0, r"untainted"),
    "kubectl patch node NODE --subresource=status "
    """-p '{"status": {"conditions": [{"type": "GpuRdmaProblem", "$patch": "delete"}]}}'""": (0, r"patched$"),
    "gpurdma prune --namespace gpurdma": (0, r"Nodes cleaned: 1"),
}

RUN_ELSEWHERE = {
    r"make publish |helm (install|upgrade) |kubectl label namespace ": "tests/release/test_published.py",
    r"sudo (podman|apptainer) ": "tests/release/test_published.py",
    r"buildah login ": "tests/release/test_publishing.py",
    r"pipx install |sudo (\S+/)?gpurdma probe$": "tests/release/test_pipx.py",
    r"kubectl gpurdma explain .* -o claim ": "tests/cluster/claims/test_scheduling.py",
    r"make demo$": "tests/cluster/chart/test_demo.py",
    r"make (test|venv)|\.venv/bin/pytest ": ".ci/run",
}
NOT_RUN = {
    r"sudo apt-get ": "sudo apt-get",
    r"sudo cp ": "sudo cp",
    r"sudo docker ": "docker run",
    r"cosign |workflow=": "cosign verify",
    r"kubectl logs ": "kubectl logs",
    r"kubectl delete devicetaintrule ": "kubectl delete devicetaintrule",
    r"sudo gpurdma crosscheck ": "crosscheck",
}
"""Each with the words by which the manual's list of what has not run names it."""

OUR_NAMES = {
    r"\[(-[^]]*)\]": r"\1",
    r"\bNODE\b": BAD_NODE,
    r"gpu-(0|7|17|23)\b|rack9-3": "gpu-1",
    r"(job-name|app)=llama": "job-name=train",
    r"pool=h100": "pool=training",
    r"job/NAME": "job/train",
    r"pod/NAME": f"$(kubectl get pods --field-selector spec.nodeName={BAD_NODE} -o name)",
    r"check-5d0e91b7": "$(kubectl get gpurdmacheck -l '!gpurdma.io/automatic' -o jsonpath={..metadata.name})",
    r"NAMESPACE": "default",
    r"CONTAINER": "trainer",
    r"LIBRARY": "nccl",
    r"/shared/": "shared/",
}
"""What a reader would put in place of the manual's examples."""


def run_all(plane, folder, commands):
    programs = f"{Path(sys.executable).parent}:{search_path('kubectl', 'helm')}"
    env = os.environ | plane.env | {"PATH": programs}
    for shown, (code, printed) in commands.items():
        command = shown
        for example, ours in OUR_NAMES.items():
            command = re.sub(example, ours, command)
        shell = ["bash", "-o", "pipefail", "-c", command]
        done = subprocess.run(shell, cwd=folder, env=env, capture_output=True, text=True, timeout=120)
        said = done.stdout + done.stderr
        assert done.returncode == code, f"{command}\n{said}"
        assert re.search(printed, said, re.MULTILINE), f"{command}\n{said}"


def test_each_command_is_accounted_for():
    run_here = {SAVING, *WITH_A_BAD_CABLE, *AFTER_THE_REPAIR, *APPLYING, *CLEANING_UP}
    assert run_here <= IN_THE_MANUAL
    others = IN_THE_MANUAL - run_here
    patterns = [*RUN_ELSEWHERE, *NOT_RUN]
    assert [command for command in others if not re.match("|".join(patterns), command)] == []
    assert [start for start in patterns if not any(re.match(start, command) for command in others)] == []
    assert all((ROOT / file).exists() for file in RUN_ELSEWHERE.values())
    listed = (
        (ROOT / "docs/verification.md").read_text().partition("These have not run:")[2].partition("##")[0]
    )
    assert [words for words in NOT_RUN.values() if f"`{words}`" not in listed] == []


def show_more_of_the_bad_node(plane):
    """Add to its report what the demo's agents do not make up."""
    dropped = {
        "time": format_time(now()),
        "kind": "LinkDown",
        "device": "mlx5_5",
        "message": "The link went down.",
    }
    status = {"users": [{"podUID": "another", "transport": "host"}], "history": [dropped]}
    plane.request("PATCH", f"{REPORTS}/{BAD_NODE}/status", {"status": status})


def save_files(plane, folder):
    (folder / "train.log").write_bytes(as_bytes(nccl_job(16)))
    (folder / "prefill.log").write_bytes(as_bytes(nccl_job(16, "Socket/0")))
    (folder / "shared/gpurdma").mkdir(parents=True)
    for node in BUSY:
        (folder / f"shared/gpurdma/{node}.json").write_text(json.dumps(plane.get(f"{REPORTS}/{node}")))


def test_the_commands_of_an_installed_cluster(tmp_path):
    with ControlPlane(tmp_path / "plane") as plane, ExitStack() as stack:
        chart.install(plane, {"metrics": {"port": free_port()}})
        plane.add_node("no-agent")
        stack.enter_context(chart.run_locally(plane, chart.await_pod(plane, "operator"), "--link-checks"))
        for namespace in ("jobs", "nvsentinel"):
            plane.kubectl("create", "namespace", namespace)
        stack.enter_context(add_rack(plane))
        agents = stack.enter_context(add_busy_nodes(plane))
        start_job(plane)
        run_all(plane, tmp_path, {SAVING: (0, r"^$")})

        cut_a_cable(plane, agents)
        show_more_of_the_bad_node(plane)
        save_files(plane, tmp_path)
        run_all(plane, tmp_path, WITH_A_BAD_CABLE)

        agents.fabric.faults.clear()
        run_all(plane, tmp_path, AFTER_THE_REPAIR)


def test_the_commands_of_a_cluster_that_helm_does_not_manage(tmp_path):
    (tmp_path / "charts").symlink_to(ROOT / "charts")
    with ControlPlane(tmp_path / "plane", controllers="") as plane:
        plane.kubectl("create", "namespace", "gpurdma")
        run_all(plane, tmp_path, APPLYING)

        plane.kubectl("delete", "deployments", "--all", "--namespace=gpurdma")
        plane.add_node(BAD_NODE, {"gpurdma.io/path": "dmabuf"})
        plane.kubectl("taint", "node", BAD_NODE, "gpurdma.io/unhealthy:NoSchedule")
        problem = {"conditions": [{"type": "GpuRdmaProblem", "status": "True"}]}
        plane.kubectl(
            "patch", "node", BAD_NODE, "--subresource=status", "-p", json.dumps({"status": problem})
        )
        run_all(plane, tmp_path, CLEANING_UP)
        assert "gpurdma.io/path" not in plane.get(f"{NODES}/{BAD_NODE}")["metadata"].get("labels", {})
