"""Joins two ends of a link in one process, as the stand-in NIC reaches no other, and prints their reports.

Its arguments are the root, a NIC, a GPU or nothing, and the seed of the second end, which should be "second".
The last is JSON: the counts that files below the port's folder take once the ends are connected.
"""

import io
import json
import sys
from contextlib import ExitStack
from pathlib import Path

from gpurdma.probe.messages import LinkTask, Target, TimedGpu
from gpurdma.probe.worker.journal import Journal
from gpurdma.probe.worker.link_end import LinkEnd


def gpu_memory() -> list[bytes]:
    """Read all that this process has allocated on stand-in GPUs, which a partner's NIC can read too."""
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    return [link.read_bytes() for link in links if "standin-vram" in str(link.readlink())]


def main(root: str, nic: str, gpu: str, other_seed: str, counts: str) -> None:
    target = Target(nic=nic, shares_switch=False, data_direct=False, gid_index=-1, timed_routes=[])
    timed = TimedGpu(pci=gpu, runtime="cuda", route="dmabuf", mapping="default") if gpu else None
    common = {
        "kind": "link",
        "root": root,
        "target": target,
        "gpu": timed,
        "traffic_class": 106,
        "service_level": 3,
        "timeout": 10,
    }
    with ExitStack() as handles:
        ends = [
            LinkEnd(
                LinkTask(**common, own_seed=own, peer_seed=peer),
                Journal(io.StringIO(), {}),
                handles,
                lambda: True,
            )
            for own, peer in (("first", "second"), (other_seed, "first"))
        ]
        for end in ends:
            end.open()
        assert not any(b"an earlier job's" in memory for memory in gpu_memory())
        for end, other in (ends, ends[::-1]):
            end.connect(other.report["card"])
        for file, count in json.loads(counts).items():
            Path(root, "sys/class/infiniband", nic, "ports/1", file).write_text(str(count))
        for end in ends:
            end.send()
            end.close()
    print(json.dumps([end.report for end in ends]))


if __name__ == "__main__":
    main(*sys.argv[1:])
