"""What looking for users costs the agent, with 100,000 memory regions registered on the node.

    python -m tests.bench.users [--no-guest]

Soft-RoCE cannot register a dma-buf, and an emulated guest's times mean nothing by themselves. So there are two parts:

- In the guest, the real kernel holds real regions of host memory. A survey's time is held against that with one region.
- Here, procfs, debugfs and netlink's answer are made up, and each region is a dma-buf. An hour's looks are timed, and a
  real agent on the same files shows its memory. What the kernel takes to write its list of dma-bufs is not in the
  figure. The agent's allowance counts that time too, so it makes surveys rarer and the hour no dearer.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from gpurdma.agent.collectors.users import UserScanner
from gpurdma.agent.settings import AgentSettings
from gpurdma.agent.users.census import Census
from gpurdma.model.observations import Gpu, Observations
from gpurdma.model.resource import Status
from tests.lab.guest import RDMA_DEVICE, Guest
from tests.lab.pod_resources import describe_gpu
from tests.lab.sysfs import gpu_address
from tests.lab.users import CUDA, OPEN_THE_GPU, Workloads, build_rank, pod_uid, systemd_cgroup
from tests.lab.waiting import wait_for

REGIONS = 100_000
GPUS, NICS_PER_GPU = 8, 4
OTHER_PROCESSES, FILES_OF_A_RANK = 2000, 1000
LOOKS = 120
MOST_MIB, MOST_MILLICORES, MOST_RATIO = 64, 1, 1.5


def time_a_survey() -> None:
    """In the guest: print the median processor time of a survey, once one has been seen to find the job sending."""
    census = Census()
    scanner = UserScanner(Path("/"), processor_time=lambda: 0)
    known = Observations(gpus=[Gpu(pci=gpu_address(0))])
    times = []
    for _ in range(15):
        began = time.thread_time()
        census.see(scanner.look(), known, time.monotonic())
        times.append(time.thread_time() - began)
        time.sleep(0.5)
    found = [(user.nics, user.transport, user.reason) for user in census.users or []]
    assert found == [([RDMA_DEVICE], "host", None)], found
    print(statistics.median(times))


def in_the_guest(folder: Path) -> float:
    """Give the ratio of a survey's time with all regions to that with one."""
    cgroup = f"/sys/fs/cgroup/kubepods/pod{pod_uid(1)}"
    times = {}
    with Guest(folder) as guest:
        rank = build_rank(guest.shared)
        mounts = "mount -t cgroup2 none /sys/fs/cgroup; mount -t debugfs none /sys/kernel/debug"
        guest.run(f"set -e; {mounts}; mkdir -p {cgroup}; {OPEN_THE_GPU}", check=True)
        for regions in (1, REGIONS):
            job = guest.start(f"echo $$ > {cgroup}/cgroup.procs; {OPEN_THE_GPU}; exec {rank} {regions} 2>&1")
            log = job.with_suffix(".out")
            said = wait_for(lambda log=log: log.exists() and log.read_text(), "the job", timeout=600)
            assert said == "connected\n", said
            timing = [sys.executable, "-c", "from tests.bench.users import time_a_survey; time_a_survey()"]
            times[regions] = float(guest.run(timing, check=True, timeout=600).stdout)
            print(f"guest, {regions:>7,} regions: {times[regions] * 1000:.1f} ms a survey, under emulation")
            guest.run(f"kill $(cat {cgroup}/cgroup.procs)", check=True)
    return times[REGIONS] / times[1]


def run_a_job(workloads: Workloads) -> None:
    """One pod with a rank on each GPU, beside the host's processes."""
    verbs = [f"/dev/infiniband/uverbs{index}" for index in range(GPUS * NICS_PER_GPU)]
    sockets = [f"socket:[{number}]" for number in range(FILES_OF_A_RANK)]
    for _ in range(OTHER_PROCESSES):
        workloads.start("/")
    for gpu in range(GPUS):
        describe_gpu(workloads.tree.root, gpu_address(gpu), gpu)
        rank = workloads.start(systemd_cgroup(pod_uid(1)), *CUDA, f"/dev/nvidia{gpu}", *verbs, *sockets)
        for nic in range(gpu * NICS_PER_GPU, (gpu + 1) * NICS_PER_GPU):
            workloads.register(rank, f"mlx5_{nic}")
            workloads.send(f"mlx5_{nic}", 0)


def time_an_hour(workloads: Workloads, known: Observations, regions: int) -> float:
    """Give the millicores that an hour's looks take."""
    nics = [nic.pci or "" for nic in known.known_nics]
    workloads.attach(*(("nv_dmabuf", [nics[region % len(nics)]]) for region in range(regions)))
    scanner = UserScanner(workloads.tree.root, lambda _: workloads.domains)
    census = Census()
    surveys = 0
    began = time.thread_time()
    for number in range(LOOKS):
        look = scanner.look()
        census.see(look, known, number * AgentSettings.look_interval)
        surveys += look.survey is not None
    millicores = (time.thread_time() - began) / (LOOKS * AgentSettings.look_interval) * 1000
    assert [user.transport for user in census.users or []] == ["gpudirect"]
    print(f"made up, {regions:>7,} dma-bufs: {millicores:.2f} millicores, {surveys} surveys in {LOOKS} looks")
    return millicores


def on_made_up_files(folder: Path) -> tuple[float, float]:
    """Give the millicores of the looks, and the MiB of an agent that has made them."""
    # The guest imports this module too, and is slow to import these.
    from tests.bench.agent import add_vfs, mebibytes
    from tests.lab.agent_process import AgentNode, grant_rights
    from tests.lab.control_plane import ControlPlane

    with ControlPlane(folder / "plane", controllers="") as plane:
        plane.install_crd()
        node = AgentNode(plane, folder / "node", grant_rights(plane), "bench", GPUS, NICS_PER_GPU)
        add_vfs(node.tree)
        workloads = Workloads(node.tree)
        with node.start(pace=("--look-interval=1s",)) as agent:
            node.await_status("path", "dmabuf")
            known = Status.model_validate(node.status)
            idle = mebibytes(agent, "VmHWM")
            run_a_job(workloads)
            millicores = max(time_an_hour(workloads, known, regions) for regions in (1000, REGIONS))
            wait_for(lambda: node.status.get("users"), "the agent to find the job", timeout=300)
            node.await_looks(100)
            peak = mebibytes(agent, "VmHWM")
    print(f"agent: at most {idle:.1f} MiB before the job, and {peak:.1f} MiB beside it")
    return millicores, peak


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the agent's looks for users.")
    parser.add_argument("--no-guest", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ratio = 0 if options.no_guest else in_the_guest(Path(scratch, "guest"))
        millicores, peak = on_made_up_files(Path(scratch))
    if ratio:
        print(f"ratio in the guest {ratio:.2f}, limit {MOST_RATIO}")
    print(f"{millicores:.2f} millicores, limit {MOST_MILLICORES}; {peak:.1f} MiB, limit {MOST_MIB}")
    return 0 if ratio <= MOST_RATIO and millicores <= MOST_MILLICORES and peak <= MOST_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
