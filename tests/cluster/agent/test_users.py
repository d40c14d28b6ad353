"""The agent's list of pods in a real report. The processes are made up, and the guest has real ones."""

from tests.lab.api import REPORTS
from tests.lab.pod_resources import describe_gpu
from tests.lab.sysfs import gpu_address
from tests.lab.users import CUDA, Workloads, pod_uid, systemd_cgroup


def test_a_pod_is_listed_while_it_lives_costs_no_further_write_and_can_be_left_unseen(node):
    def version():
        return node.plane.get(f"{REPORTS}/{node.name}")["metadata"]["resourceVersion"]

    listed = [{"podUID": pod_uid(1), "gpus": [gpu_address(0)], "nics": [], "transport": "none"}]
    describe_gpu(node.tree.root, gpu_address(0))
    workloads = Workloads(node.tree)
    node.start()
    node.await_status("path", "dmabuf")
    contexts = node.contexts_made
    process = workloads.start(systemd_cgroup(pod_uid(1)), *CUDA, "/dev/nvidia0")
    node.await_status("users", listed)
    written = version()
    node.await_looks(10)
    assert (version(), node.contexts_made) == (written, contexts)
    workloads.end(process)
    node.await_status("users", None)
    workloads.start(systemd_cgroup(pod_uid(1)), *CUDA, "/dev/nvidia0")
    node.await_status("users", listed)
    node.start("--no-users")
    node.await_status("users", None)
    node.await_looks(10)
    assert "users" not in node.status
