"""From a job's pods, their nodes' reports and their logs to one answer."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.job import spec
from gpurdma.job.life import read_life
from gpurdma.job.logged import JobLogs, PodLogs
from gpurdma.job.logs.reading import read_log
from gpurdma.job.member import JobNode, Member
from gpurdma.job.seating import seated
from gpurdma.job.touched import with_touched_pods
from gpurdma.job.whole import explain_whole
from gpurdma.model.faults import StandingFault
from gpurdma.model.resource import Status
from gpurdma.model.task import FailedCheck
from gpurdma.model.users import User
from tests.lab.jobs import START, at, happened, nccl_stall, nccl_start, pod_spec, pod_status, terminated
from tests.lab.reports import changed, healthy

SOUND = healthy(2)
GPUS = [gpu.pci for gpu in SOUND.gpus]
ROCE = changed(SOUND, nic={"link_layer": "Ethernet"})
EFA = changed(SOUND, nic={"driver": "efa", "link_layer": "Unknown"})
GAVE_UP = "A connection ran out of retries (req_transport_retries_exceeded)."


@dataclass
class Pod:
    """The pod train-N, which is on gpu-N."""

    log: str = ""
    previous: str = ""
    state: dict | None = None
    last: dict | None = None
    report: Status | None = field(default_factory=lambda: SOUND)
    kernel: str | None = None
    open_gpus: list = field(default_factory=lambda: GPUS)
    gpus: int = 2
    names_peers: bool = False
    node: dict = field(default_factory=dict)
    metadata: dict = field(default_factory=dict)
    status: dict = field(default_factory=dict)


def explain(*pods):
    named = {f"train-{index}": pod for index, pod in enumerate(pods)}
    logs = JobLogs(
        {
            name: PodLogs(read_log([pod.log.encode()]), read_log([pod.previous.encode()]))
            for name, pod in named.items()
        }
    )
    members = []
    for index, (name, pod) in enumerate(named.items()):
        whole = {
            "metadata": {"name": name, "creationTimestamp": at(0), **pod.metadata},
            "spec": pod_spec("any", pod.gpus) | {"hostNetwork": True},
            "status": pod_status(index, pod.state, pod.last) | pod.status,
        }
        node = JobNode(name=f"gpu-{index}", status=pod.report and judge(pod.report))
        member = Member(
            name=name,
            life=read_life(whole, ["train"]),
            node=replace(node, lapse=None if pod.report else "it has no report", **pod.node),
            has_gpu=bool(pod.gpus),
            names_peers=pod.names_peers,
            user=pod.kernel and User(pod_uid=name, gpus=pod.open_gpus, transport=pod.kernel),
            logged=logs.of_pod(name),
        )
        members.append(seated(member, spec.read_container(whole, "train", {})) if pod.gpus else member)
    return explain_whole(members, logs.findings({member.name: member.node for member in members}))


def stalled(index, peer=1, seconds=630, **more):
    """A pod that ran out of retries, and failed soon after."""
    log = nccl_start(index) + nccl_stall(index, seconds, peer)
    return Pod(**{"log": log, "state": terminated(seconds + 5), **more})


def with_history(*entries, report=SOUND):
    return report.but(history=list(entries))


def dropped(seconds, nic="mlx5_1"):
    return with_history(happened(seconds, "LinkDown", nic))


def port_down(seconds):
    since = START + timedelta(seconds=seconds)
    return changed(SOUND, nic={"active": False}, only=1).but(
        faults=[StandingFault(code="RailPortDown", since=since)]
    )


def blame(explanation):
    first = explanation.findings[0]
    return first.code, first.nodes, first.devices, first.pods, first.victims


def codes(explanation):
    return [finding.code for finding in explanation.findings]


LINK_OF_GPU_1 = ("PeerStoppedAnswering", ["gpu-1"], ["mlx5_1"], ["train-1"], ["train-0", "train-2"])
TRAIN_1 = ("PeerStoppedAnswering", [], [], ["train-1"], ["train-0", "train-2"])


@pytest.mark.parametrize(
    "report",
    [
        dropped(600),
        dropped(655),
        port_down(610),
        with_history(happened(600, "FaultBegan", None, "RailPortDown: mlx5_1, mlx5_10 are down.")),
        with_history(happened(-9000, "LinkDown", "mlx5_1").but(last_time=START + timedelta(seconds=600))),
        SOUND.but(
            failed_check=FailedCheck(check="auto", mode="reach", code="RailUnreachable", devices=["mlx5_1"])
        ),
    ],
    ids=["a drop", "seen at the next look", "still down", "a fault that ended", "a repeat", "a later check"],
)
def test_the_link_that_broke_is_named_and_the_others_are_victims(report):
    explanation = explain(stalled(0), stalled(1, peer=0, seconds=633, report=report), stalled(2))
    assert (explanation.answer, blame(explanation)) == ("blocked", LINK_OF_GPU_1)
    assert "gpu-0" not in explanation.findings[0].message + explanation.findings[0].fix


def test_of_two_drops_the_first_is_the_cause_and_many_at_once_point_at_a_switch():
    assert (
        blame(explain(stalled(0, report=dropped(700)), stalled(1, report=dropped(600)), stalled(2)))
        == LINK_OF_GPU_1
    )
    [finding] = explain(*(stalled(index, report=dropped(600 + index)) for index in range(3))).findings
    assert (finding.nodes, finding.victims, "switch" in finding.fix) == (
        ["gpu-0", "gpu-1", "gpu-2"],
        [],
        True,
    )


def test_a_drop_that_was_ridden_out_gives_way_to_one_just_before_the_errors():
    assert (
        blame(explain(stalled(0, report=dropped(100)), stalled(1, report=dropped(600)), stalled(2)))
        == LINK_OF_GPU_1
    )


@pytest.mark.parametrize(
    ("ended", "words"),
    [
        ({"state": terminated(600, 137)}, "SIGKILL"),
        ({"state": terminated(600, 137, "OOMKilled")}, "OOMKilled"),
        ({"state": terminated(600, 0, "Completed")}, "exited with code 0"),
        ({"state": terminated(660)}, "exited with code 1"),
        ({"last": terminated(600, 143)}, "SIGTERM"),
        ({"metadata": {"deletionTimestamp": at(900), "deletionGracePeriodSeconds": 300}}, "was deleted"),
    ],
)
def test_a_job_that_lost_a_pod_blames_no_node(ended, words):
    counters = with_history(
        happened(640, "TransportErrors", "mlx5_1", GAVE_UP), happened(200, "LinkDown", "mlx5_0")
    )
    explanation = explain(stalled(0, report=counters), Pod(nccl_start(1), **ended), stalled(2))
    assert blame(explanation) == TRAIN_1
    assert words in explanation.findings[0].message


def test_a_drop_after_a_pod_was_killed_is_no_cause_and_one_before_a_pod_failed_is():
    killed = Pod(nccl_start(1), state=terminated(600, 137), report=dropped(620))
    assert blame(explain(stalled(0), killed, stalled(2))) == TRAIN_1
    killed.report = dropped(530)
    assert blame(explain(stalled(0), killed, stalled(2))) == TRAIN_1
    failed = Pod(state=terminated(600), report=dropped(620))
    assert blame(explain(stalled(0), failed, stalled(2))) == LINK_OF_GPU_1


@pytest.mark.parametrize(
    "pod",
    [
        stalled(1, peer=0, report=dropped(-60)),
        stalled(1, peer=0, report=dropped(4000)),
        stalled(1, peer=0, report=port_down(4000)),
        stalled(1, peer=0, report=changed(SOUND, nic={"gbps": 100}, only=1)),
        stalled(
            1, report=dropped(600), log=nccl_start(1, nics=("mlx5_0",)) + nccl_stall(1, 630, 0, "mlx5_0")
        ),
        Pod(report=dropped(600), gpus=1, kernel="unknown", open_gpus=GPUS[:1]),
        Pod(report=with_history(happened(90_000, "Boot"))),
        Pod(report=port_down(600), status={"startTime": at(700), "containerStatuses": []}),
    ],
    ids=[
        "before the job",
        "after it",
        "a fault since",
        "only slow",
        "not in its log",
        "another GPU's rail",
        "a boot the next day",
        "the node of a later pod",
    ],
)
def test_what_cannot_have_stopped_the_job_is_not_its_cause(pod):
    first = explain(stalled(0), pod, stalled(2)).findings[0]
    assert (first.code, first.nodes, first.victims) == ("PeerStoppedAnswering", [], None)
    assert "name most is train-1" in first.message


def test_a_log_tells_of_a_port_on_a_node_that_has_no_report():
    event = f"{at(600)} train-1:7:9 [0] NCCL WARN NET/IB : mlx5_1:1 Got async event : port error\n"
    own = stalled(1, report=None, log=event + nccl_stall(1, 630, 0))
    assert blame(explain(stalled(0), own, stalled(2))) == LINK_OF_GPU_1


def test_a_job_that_was_deleted_whole_lost_no_link():
    deleted = [
        {"deletionTimestamp": at(seconds), "deletionGracePeriodSeconds": 30} for seconds in (632, 631, 633)
    ]
    assert blame(explain(*(stalled(index, metadata=each) for index, each in enumerate(deleted)))) == TRAIN_1


def test_a_port_that_stays_down_was_not_ridden_out():
    failed = Pod(state=terminated(620), report=port_down(300))
    assert blame(explain(stalled(0), failed, stalled(2))) == LINK_OF_GPU_1


def test_a_node_that_went_away_is_named():
    silent = Pod(node={"not_ready_since": START + timedelta(seconds=660)})
    assert blame(explain(stalled(0), silent, stalled(2)))[:3] == ("PeerStoppedAnswering", ["gpu-1"], [])


def test_the_log_of_a_container_that_restarted_and_that_of_a_launcher_count():
    again = [Pod(nccl_start(index), nccl_stall(index, 630, 1), last=terminated(635)) for index in range(3)]
    again[1].report = dropped(600)
    assert blame(explain(*again)) == LINK_OF_GPU_1
    launcher = Pod(nccl_stall(2, 630, 1), gpus=0, report=dropped(500))
    assert blame(explain(launcher, Pod(report=dropped(600)), Pod())) == LINK_OF_GPU_1


def test_without_any_log_the_nodes_tell():
    counters = Pod(report=with_history(happened(640, "TransportErrors", "mlx5_1", GAVE_UP)))
    assert blame(explain(counters, Pod(report=dropped(600)), Pod())) == LINK_OF_GPU_1
    failed = explain(Pod(state=terminated(640)), Pod(report=dropped(600)), Pod())
    assert blame(failed) == ("JobInterrupted", *LINK_OF_GPU_1[1:])
    assert blame(explain(Pod(), Pod(report=port_down(600))))[:2] == ("RailPortDown", ["gpu-1"])
    assert codes(explain(counters, Pod(state=terminated(600, 137)))) == []


def test_a_drop_that_a_running_job_rode_out_is_history():
    explanation = explain(Pod(nccl_start(0)), Pod(nccl_start(1), report=dropped(600)))
    assert (explanation.answer, codes(explanation)) == ("clear", [])
    assert [(entry.node, entry.device) for entry in explanation.history] == [("gpu-1", "mlx5_1")]


def test_a_fault_that_began_after_the_job_is_not_the_jobs():
    done = terminated(600, 0, "Completed")
    explanation = explain(
        Pod(nccl_start(0), state=done), Pod(nccl_start(1), state=done, report=port_down(4000))
    )
    assert (explanation.answer, codes(explanation)) == ("clear", [])


def test_a_container_that_ran_out_of_memory():
    killed = terminated(600, 137, "OOMKilled")
    explanation = explain(Pod(report=EFA), Pod(report=EFA, state=killed))
    assert (explanation.answer, blame(explanation)[0], blame(explanation)[3]) == (
        "blocked",
        "PodKilledForMemory",
        ["train-1"],
    )
    assert explain(Pod(kernel="gpudirect"), Pod(kernel="gpudirect", last=killed)).answer == "clear"


@pytest.mark.parametrize(
    ("first", "second", "transport", "answer", "found"),
    [
        (Pod(), Pod(), "unknown", "unknown", []),
        (Pod(kernel="unknown"), Pod(kernel="unknown"), "unknown", "unknown", []),
        (Pod(kernel="gpudirect"), Pod(kernel="gpudirect"), "gpudirect", "clear", []),
        (Pod(kernel="gpudirect"), Pod(), "gpudirect", "unknown", []),
        (Pod(nccl_start(0), kernel="unknown"), Pod(nccl_start(1)), "gpudirect", "clear", []),
        (Pod(nccl_start(0)), Pod(nccl_start(1), report=None), "gpudirect", "unknown", []),
        (Pod(kernel="host"), Pod(kernel="host"), "host", "blocked", ["JobStagesThroughHost"]),
        (Pod(kernel="none", names_peers=True), Pod(kernel="none"), "tcp", "blocked", ["JobUsesTcp"]),
        (Pod(kernel="none"), Pod(kernel="none"), "unknown", "unknown", []),
        (Pod(kernel="none"), Pod(kernel="gpudirect"), "mixed", "blocked", ["JobUsesTcp"]),
        (
            Pod(nccl_start(0, "tcp"), kernel="none"),
            Pod(nccl_start(1, "tcp")),
            "tcp",
            "blocked",
            ["JobUsesTcp"],
        ),
        (Pod(nccl_start(0)), Pod(kernel="host"), "mixed", "blocked", ["JobStagesThroughHost"]),
        (Pod(nccl_start(0), nccl_start(0, "tcp")), Pod(nccl_start(1)), "gpudirect", "clear", []),
        (Pod(kernel="none"), Pod(kernel="none", node={"name": "gpu-0"}), "local", "clear", []),
        (Pod(kernel="none"), Pod(gpus=0), "local", "clear", []),
    ],
)
def test_the_transport(first, second, transport, answer, found):
    explanation = explain(first, second)
    assert (explanation.transport, explanation.answer, codes(explanation)) == (transport, answer, found)


def test_the_evidence_names_the_pods_that_differ_or_what_would_show_the_transport():
    mixed = explain(*(Pod(kernel=way) for way in ("gpudirect", "gpudirect", "host")))
    assert mixed.transport_evidence.startswith("host: train-2;")
    assert "NCCL_DEBUG=INFO" in explain(Pod(), Pod()).transport_evidence


@pytest.mark.parametrize(
    ("reports", "zones", "strays"),
    [
        ([SOUND, ROCE, SOUND], "aaa", [["gpu-1"]]),
        ([EFA, EFA, EFA], "aab", [["gpu-2"]]),
        ([EFA, EFA, EFA], ["a", "a", None], []),
        ([SOUND, SOUND, None], "abc", []),
    ],
)
def test_a_job_that_spans_networks(reports, zones, strays):
    pods = [Pod(report=report, node={"zone": zone}) for report, zone in zip(reports, zones, strict=True)]
    assert [each.nodes for each in explain(*pods).findings if each.code == "JobSpansNetworks"] == strays


@pytest.mark.parametrize(("names_peers", "answer"), [(False, "unknown"), (True, "blocked")])
def test_replicas_that_use_no_rdma_may_span_networks(names_peers, answer):
    pods = [Pod(report=report, kernel="none", names_peers=names_peers) for report in (SOUND, ROCE)]
    explanation = explain(*pods)
    assert (codes(explanation)[0], explanation.answer) == ("JobSpansNetworks", answer)


def test_a_pod_of_an_earlier_attempt_is_on_no_network_of_the_job():
    later = Pod(status={"startTime": at(900), "containerStatuses": []})
    assert codes(explain(Pod(report=ROCE, state=terminated(600, 143)), later, later)) == []


def test_like_pods_and_like_faults_are_told_once():
    slow = Pod(kernel="gpudirect", report=changed(SOUND, nic={"gbps": 100}, only=1))
    explanation = explain(*[Pod(kernel="gpudirect")] * 5, slow, slow)
    assert [(len(group.pods), group.findings) for group in explanation.groups] == [(5, []), (2, ["SlowRail"])]
    assert (codes(explanation), explanation.findings[0].nodes) == (["SlowRail"], ["gpu-5", "gpu-6"])
    assert len(explanation.unseen) == 1


def test_a_nodes_fault_names_the_pods_that_it_touches():
    users = [
        User(pod_uid=f"uid-{index}", gpus=[gpu], nics=["mlx5_0", "mlx5_1"], transport="unknown")
        for index, gpu in enumerate(GPUS)
    ]
    down = judge(port_down(0).but(users=users))
    assert with_touched_pods(down, {"uid-1": "team/b"}).findings[0].to_json()["pods"] == ["team/b"]
    marked = judge(SOUND.but(users=users, failed_check=FailedCheck(check="c", mode="reach", code="Odd")))
    assert with_touched_pods(marked, {}).findings[0].to_json()["pods"] == ["uid-0", "uid-1"]
