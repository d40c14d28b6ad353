"""Logs as people have them give the answer of a clean one, whatever their size."""

import json
import random
import re
import tracemalloc
from itertools import chain, repeat

import pytest

from gpurdma.job.logs import search
from gpurdma.job.logs.explanation import explain_log
from gpurdma.job.logs.joining import join
from gpurdma.job.logs.reading import read_log
from gpurdma.job.logs.windows import WINDOW_BYTES
from tests.lab.job_logs import (
    as_bytes,
    completion,
    explained,
    glog,
    nccl_job,
    nccl_rank,
    processes,
    ucx_table,
)

LINES = [
    *(
        line
        for rank in range(16)
        for line in nccl_rank(rank, 16, "IB/{gpu}" if rank == 11 else "IB/{gpu}/GDRDMA")
    ),
    completion(9, 12),
    completion(9, 5),
    completion(2, 5),
]
CLEAN = as_bytes(LINES)
STAMP = "2026-09-21T14:13:20.123456789Z"


def answer(data):
    """Give all that is said of a log, but for what only a prefix can tell."""
    explanation = explain_log(join({None: read_log([data] if isinstance(data, bytes) else data)}), {})
    text = json.dumps(explanation.to_json())
    return re.sub(r' at 2026[\w:-]+|"time": "[^"]+", |"pod": "[^"]+", ', "", text)


def each(form):
    return as_bytes(form.format(line=line, host=line.partition(":")[0]) for line in LINES)


def interleaved():
    queues = [
        [line for line in LINES if line.startswith(f"train-{rank // 8}:{100 + rank % 8}:")]
        for rank in range(16)
    ]
    turns = [queue for queue in queues for _ in queue]
    random.Random(1).shuffle(turns)
    return [queue.pop(0) for queue in turns]


def docker(line):
    entry = json.dumps({"log": f"{line}\n", "stream": "stdout", "time": STAMP}, separators=(",", ":"))
    return entry.replace("<", "\\u003c").replace(">", "\\u003e")


FORMS = {
    "kubectl": each("[pod/{host}/main] " + STAMP + " {line}"),
    "mpirun": each("[1,3]<stdout>:{line}"),
    "Slurm": each(" 12: {line}"),
    "torchrun": each("[default3]:[rank3]:{line}"),
    "Ray": each("\x1b[36m(RayTrainWorker pid=4711, ip=192.0.2.9)\x1b[0m {line}"),
    "a clock that looks like an origin": each("14:13:20 [3] {line}"),
    "journald": each("Sep 21 14:13:20 gpu-7 train[4711]: {line}"),
    "containerd": each(STAMP + " stdout F {line}"),
    "containerd, in parts": as_bytes(
        f"{STAMP} stdout P {line[:45]}\n{STAMP} stdout F {line[45:]}" for line in LINES
    ),
    "Docker": as_bytes(map(docker, LINES)),
    "colours": each("\x1b[1;32m{line}\x1b[0m"),
    "grep's colours": re.sub(
        rb"NCCL|NET|GDR", lambda word: b"\x1b[01;31m\x1b[K%s\x1b[m\x1b[K" % word[0], CLEAN
    ),
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "CR alone": CLEAN.replace(b"\n", b"\r"),
    "progress bars": each("\r 50%|█████     | 5/10 [00:01<00:01]\r 60%|██████    | 6/10 [00:01<00:01]{line}"),
    "a long bar after kubectl's prefix": as_bytes(
        f"[pod/{line.partition(':')[0]}/main] " + "5%|  | 5/99\r" * (number % 2 * 200) + line
        for number, line in enumerate(LINES, 1)
    ),
    "interleaved": as_bytes(interleaved()),
    "two records on a line": as_bytes(
        "".join(interleaved()[start : start + 2]) for start in range(0, len(LINES), 2)
    ),
    "no last newline": CLEAN.rstrip(),
    "stray bytes": CLEAN.replace(b"\n", b"\xff\x00\n\xc3\x28\x80 "),
    "a BOM": b"\xef\xbb\xbf" + CLEAN,
    "UTF-16": CLEAN.decode().encode("utf-16"),
    "after a huge line": b"x" * (3 * WINDOW_BYTES) + b" " + CLEAN,
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_a_log_gives_the_answer_of_a_clean_one(data):
    assert answer(data) == answer(CLEAN)


def test_the_clean_log_has_an_answer_worth_comparing():
    explanation = explained(LINES)
    assert [finding.code for finding in explanation.findings] == [
        "PeerStoppedAnswering",
        "JobStagesThroughHost",
    ]
    assert len(explanation.processes) == 16


def test_the_answer_does_not_hang_on_where_chunks_and_windows_end():
    lines = as_bytes(
        [LINES[-3], *ucx_table("write by ucp_put* from cuda", "0..inf | zero-copy | rc_mlx5/mlx5_0:1")]
    )
    expected = answer(lines)
    for shift in chain(range(0, len(lines), 23), range(1024, 1024 + len(lines), 23)):
        assert answer(b" " * (WINDOW_BYTES - shift - 1) + b"\n" + lines) == expected
    assert answer(CLEAN[start : start + 7] for start in range(0, len(CLEAN), 7)) == answer(CLEAN)


@pytest.mark.parametrize(
    ("last", "codes"),
    [
        ("train-7:1:1 [0] NCCL INFO Channel 00/0 : 8[0] -> 56[0] [receive] via NET/IB/10(3)/GDRDMA", set()),
        ("train-7:1:1 [0] NCCL INFO comm 0x1 rank 56 nRanks 96 nNodes 12 localRanks 8", set()),
        (completion(3, 12), {"PeerStoppedAnswering"}),
        ("ibrc.cpp:962: non-zero status: 12 ibv_poll_cq failed, status: 12", {"PeerStoppedAnswering"}),
    ],
)
def test_a_cut_last_line_never_says_something_else(last, codes):
    start = as_bytes(nccl_rank(0, 16))
    for length in range(len(last)):
        explanation = explain_log(join({None: read_log([start, last[:length].encode()])}), {})
        assert explanation.transport == "gpudirect"
        assert {finding.code for finding in explanation.findings} <= codes


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("[pod/decode-0/main] ", {"pod": "decode-0"}),
        ("(Worker pid=4711, ip=192.0.2.9) ", {"host": "192.0.2.9", "pid": 4711}),
        ("[1,5]<stderr>:", {"rank": 5}),
        ("  5: ", {"rank": 5}),
        ("[5] ", {"rank": 5}),
        ("[rank5]:", {"rank": 5}),
    ],
)
def test_a_launcher_names_the_process_where_the_library_does_not(prefix, expected):
    (process,) = processes([prefix + glog("Failed to register memory 0x7f3a00000000: Bad address [14]")])
    assert {name: getattr(process, name) for name in expected} == expected


def test_the_time_of_a_runtime_is_kept():
    assert explained([docker(completion(0, 12))]).processes[0].error.time == "2026-09-21T14:13:20Z"


def test_lines_that_ray_has_left_out_are_owned_up_to():
    explanation = explained(
        f"{line}\x1b[32m [repeated 7x across cluster]\x1b[0m" for line in nccl_rank(0, 16)
    )
    assert explanation.transport == "gpudirect"
    assert "RAY_DEDUP_LOGS=0" in explanation.unseen[0]


def test_the_logs_of_many_pods_make_one_job():
    logs = {
        f"pod-{rank}": read_log([as_bytes(nccl_rank(rank, 16, via))])
        for rank, via in ((0, "IB/0"), (8, "Socket/0"))
    }
    job = join(logs)
    assert job.transport == "mixed"
    assert [(each.pod, each.transport) for each in job.processes] == [("pod-0", "host"), ("pod-8", "tcp")]


def test_in_a_huge_log_the_odd_rank_and_the_last_error_are_found(monkeypatch):
    monkeypatch.setattr(search, "MOST_WRITERS", 50)
    explanation = explained([*nccl_job(1000), *nccl_rank(1000, 1008, "IB/0"), completion(1000, 12)])
    assert len(explanation.processes) < 300
    assert explanation.transport == "mixed"
    assert ["rank 1000 on" in finding.message for finding in explanation.findings] == [True, True]
    assert "so large" in explanation.unseen[0]


def test_a_flood_of_echoes_does_not_hide_the_real_error(monkeypatch):
    monkeypatch.setattr(search, "MOST_LINES", 50)
    explanation = explained([*repeat(completion(1, 5), 3000), completion(9, 12)])
    assert [finding.code for finding in explanation.findings] == ["PeerStoppedAnswering"]


def test_one_endless_line_takes_little_memory():
    tracemalloc.start()
    try:
        log = read_log(chain(repeat(b"loss 9.1 " * 100_000, 40), [CLEAN]))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert join({None: log}).transport == "mixed"
    assert peak < 8 << 20


def test_two_pods_on_one_hosts_network_are_two_processes():
    lines = [f"[pod/{pod}/main] {line}" for pod in ("a", "b") for line in nccl_rank(0, 16)]
    assert [process.pod for process in processes(lines)] == ["a", "b"]
