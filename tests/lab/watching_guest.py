"""Watches a soft-RoCE device of the guest's own kernel through some events, and prints what came of each as JSON."""

import json
import subprocess
import threading
import time
from pathlib import Path
from unittest.mock import patch

from gpurdma.agent.collectors import kernel_log
from gpurdma.agent.collectors.sysfs import Scanner
from gpurdma.agent.identity import nic_id
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.watch import Watch
from gpurdma.agent.watching.clock import Moment
from gpurdma.agent.watching.memory import WatchMemory
from gpurdma.agent.watching.readings import Rail
from gpurdma.agent.watching.watcher import Watcher
from gpurdma.host.scanning import scan
from gpurdma.model.base import now

_ROOT = Path("/")
_SET_UP = (
    "ip link add wire0 type dummy && ip link set wire0 up && rdma link add watched type rxe netdev wire0"
)
_TEAR_DOWN = "rdma link delete watched; ip link delete wire0"
_THRICE = "for i in 1 2 3; do ip link set wire0 {}; ip link set wire0 {}; done"
_EVENTS = {
    "nothing": "true",
    "switched off": _THRICE.format("down", "up"),
    "a line from user space": "echo '<3>NVRM: dma-buf attach failed' > /dev/kmsg",
    "lost carrier": _THRICE.format("carrier off", "carrier on"),
}


def _shell(command: str) -> None:
    subprocess.run(["sh", "-c", command], check=True)


def _watch() -> dict[str, object]:
    clock = time.time()
    snapshot = Scanner(_ROOT, scan, 600).look(clock)
    [nic] = [nic for nic in snapshot.status.known_nics if nic.name == "watched"]
    watcher = Watcher(AgentSettings(boot_wait=0), WatchMemory(), clock, None)
    watcher.see_look(snapshot, snapshot.status, [Rail(nic_id(nic, {}), nic, ())], Moment(clock, now()))
    answers = threading.Semaphore(0)
    watch = Watch(watcher, _ROOT, answers.release, look_interval=30, timeout=600, read_timeout=60)
    found = {}
    for name, command in _EVENTS.items():
        _shell(command)
        clock += 60
        watch.turn(Moment(clock, now()))
        for _ in ("the PCIe errors", "the ports", "the log"):
            answers.acquire()
            watch.turn(Moment(clock, now()))
        entries = [(entry.kind, entry.device, entry.count) for entry in watcher.memory.history]
        found[name] = {"history": entries, "watched": [rail.to_json() for rail in watcher.watched(clock)]}
    return found | {"counters": watcher.memory.rails[0].counters}


def main() -> None:
    _shell(_SET_UP)
    try:
        with patch.object(kernel_log, "event_of", wraps=kernel_log.event_of) as event_of:
            found = _watch()
    finally:
        _shell(_TEAR_DOWN)
    print(json.dumps(found | {"lines": [call.args[0] for call in event_of.call_args_list]}))


if __name__ == "__main__":
    main()
