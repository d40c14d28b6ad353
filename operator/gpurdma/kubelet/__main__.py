"""The process that asks. It reads one question as JSON, and prints the GPUs that pods hold, or a problem."""

import json
import os
import sys

from gpurdma.kubelet.devices import Devices
from gpurdma.kubelet.grants import SOCKET
from gpurdma.kubelet.pod_resources import NoAnswer, list_pods


def answer(folder: str, root: str, timeout: float, uuids: dict[str, str]) -> dict[str, object]:
    # A socket's address has room for 107 bytes, which a long folder would use up.
    os.chdir(folder)
    try:
        pods = list_pods(SOCKET, timeout)
    except NoAnswer as error:
        return {"problem": str(error)}
    devices = Devices(root, uuids)
    grants = sorted(grant for pod in pods for grant in pod)
    gpus = [grant._replace(pci=devices.address(grant)) for grant in grants if devices.is_gpu(grant)]
    return {"gpus": gpus, "pods": len(pods), "uuids": devices.uuids}


if __name__ == "__main__":
    # The interpreter's start-up hooks and NVML can print too, so the answer has a line of its own.
    print("\n" + json.dumps(answer(**json.load(sys.stdin))))
