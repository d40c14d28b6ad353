import json
import os
import socket
import subprocess
import sys

import pytest


@pytest.fixture
def run(tmp_path):
    """With a kubeconfig for a loopback port that is ours and never answers."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        config = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "c", "user": {}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        (tmp_path / "pod.yaml").write_text("kind: Pod")

        def run(arguments):
            command = [sys.executable, "-m", "gpurdma", *arguments.format(port=port).split()]
            env = os.environ | {"KUBECONFIG": str(tmp_path / "kubeconfig")}
            return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)

        yield run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("operator --kubeconfig=absent", "the kubeconfig absent does not exist"),
        ("operator --agent-template=absent", "cannot read the agent template absent"),
        ("operator --agent-template=pod.yaml", "must be a DaemonSet"),
        ("operator --startup-taint=gpurdma.io/starting:NoSchedule", "without a value or an effect"),
        ("operator --metrics-address=127.0.0.1 --metrics-port={port}", "cannot serve metrics on port"),
        ("operator --startup-taint=gpurdma.io/unhealthy", "taint of nodes that are not healthy"),
        ("operator --link-check-group-by=rack=1", "is not a label's key"),
        ("prune --namespace=../nodes", "cannot be the name of a namespace"),
    ],
)
def test_it_ends_with_the_cause(run, arguments, cause):
    done = run(arguments)
    assert done.returncode == 2
    assert cause in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
