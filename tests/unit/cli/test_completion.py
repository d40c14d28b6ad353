import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
eval "$(gpurdma --show-completion)"
COMP_WORDS=(gpurdma "$@") COMP_CWORD=$#
_gpurdma_completion gpurdma
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("di", "diff"),
        ("explain - -o con", "configmap"),
        ("explain - --env rc", "rccl"),
        ("probe --expect gpus=8,gb", "gpus=8,gbps="),
        ("topo --ignore-finding RailPortD", "RailPortDown"),
        ("status gpu", ""),
    ],
)
def test_bash_completes_with_no_cluster(words, offered):
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "KUBECONFIG": os.devnull}
    done = subprocess.run(
        ["bash", "-c", SCRIPT, "bash", *words.split()], env=env, capture_output=True, text=True
    )
    assert (done.stdout.strip(), done.stderr) == (offered, "")
