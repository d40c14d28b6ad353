"""What errors and the kernel's lines become, and when the agent asks for a link check."""

import json
from random import Random

import pytest

from gpurdma.model.resource import Spec
from gpurdma.model.watching import ClearRequest
from tests.lab.agent_simulation import HOUR, MINUTE, failure
from tests.lab.signals import Signals, faults, told
from tests.lab.sysfs import gpu_address

RAILS = ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]
GAVE_UP = "hw_counters/req_transport_retries_exceeded"
TIMEOUTS = "hw_counters/local_ack_timeout_err"
GAPS = "hw_counters/packet_seq_err"
MARKS = "hw_counters/np_ecn_marked_roce_packets"
RESENT = "hw_counters/completer_retry_err"
SYMBOLS = "counters/symbol_error"
TRAFFIC = "counters/port_xmit_data"
MLX5 = "mlx5_core 0000:14:00.0: "
XID = f"NVRM: Xid (PCI:{gpu_address(0)[:-2]}): "
ALL_PASS = dict.fromkeys(RAILS)


@pytest.fixture
def signals(node):
    signals = Signals(node.tree)
    for nic in RAILS:
        for counter in (GAVE_UP, TIMEOUTS, GAPS, MARKS, RESENT, SYMBOLS, TRAFFIC):
            signals.set(nic, counter, 1000)
    signals.fatal_pcie_errors("0000:12:01.0", 4)
    report = node.run()
    assert (report.findings, report.check_request, len(report.history)) == ([], None, 1)
    return signals


def request(report):
    return report.check_request and (report.check_request.reason, report.check_request.nics)


@pytest.mark.parametrize("counter", [GAVE_UP, TIMEOUTS])
def test_retries_ask_for_a_check_and_are_no_fault(node, signals, counter):
    signals.add("mlx5_1", counter, 2)
    report = node.run()
    assert (report.healthy, request(report)) == (True, ("TransportErrors", ["mlx5_1"]))
    [entry] = told(report, "TransportErrors")
    assert (entry.device, entry.count, counter.partition("/")[2] in entry.message) == ("mlx5_1", 2, True)


@pytest.mark.parametrize("counter", [GAPS, MARKS, RESENT])
def test_loss_congestion_and_what_moves_on_a_healthy_link_are_only_history(node, signals, counter):
    signals.add("mlx5_1", counter)
    assert (request(node.run()), len(told(node.report, "TransportErrors"))) == (None, 1)


def test_a_request_is_withdrawn_rail_by_rail_and_its_check_is_recorded(node, signals):
    for nic in RAILS[:2]:
        signals.add(nic, GAVE_UP)
    first = node.run().check_request
    assert node.check(mlx5_0=None).check_request == first.but(nics=["mlx5_1"])
    report = node.check(mlx5_1="IBV_WC_RETRY_EXC_ERR")
    assert report.check_request is None
    assert [entry.device for entry in told(report, "Check")] == [None, "mlx5_1"]
    assert [rail.last_passed for rail in report.baseline.rails[:2]] == [node.wall, None]


def test_errors_ask_at_most_once_in_ten_minutes_and_none_is_forgotten(node, signals):
    signals.add("mlx5_0", GAVE_UP)
    first = node.run().check_request
    node.check(**ALL_PASS)
    signals.add("mlx5_1", GAVE_UP)
    node.run(5 * MINUTE)
    node.restart()
    assert request(node.run(5 * MINUTE - 1)) is None
    assert request(node.run(1)) == ("TransportErrors", ["mlx5_1"])
    assert node.report.check_request.id != first.id


def test_a_boot_asks_once_its_rails_are_up_and_does_not_delay_the_first_real_request(node, signals):
    node.tree.port("mlx5_3", active=False)
    node.reboot(uptime=MINUTE)
    assert request(node.run(MINUTE)) is None
    assert request(node.port("mlx5_3", up=True)) == ("Boot", RAILS)
    assert request(node.check(**ALL_PASS)) is None
    signals.add("mlx5_2", TIMEOUTS)
    assert request(node.run()) == ("TransportErrors", ["mlx5_2"])


def test_a_rail_that_comes_back_asks(node):
    assert request(node.port("mlx5_1", up=False, then=MINUTE)) is None
    assert request(node.port("mlx5_1", up=True)) == ("RailUp", ["mlx5_1"])


@pytest.mark.parametrize(
    ("counter", "error", "asks"),
    [(GAVE_UP, "IBV_WC_RETRY_EXC_ERR", False), (TIMEOUTS, None, False), (GAVE_UP, None, True)],
)
def test_errors_during_our_check_ask_only_if_they_cannot_be_its_own(node, signals, counter, error, asks):
    node.check(lambda: signals.add("mlx5_0", counter), mlx5_0=error)
    assert bool(request(node.run(20 * MINUTE))) == asks
    assert bool(told(node.report, "TransportErrors")) == (error is None)


def test_a_job_that_dies_while_our_own_transfer_fails_asks(node, signals):
    report = node.check(lambda: signals.add("mlx5_0", GAVE_UP, 3), mlx5_0="IBV_WC_RETRY_EXC_ERR")
    assert request(report) == ("TransportErrors", ["mlx5_0"])
    assert [entry.count for entry in told(report, "TransportErrors")] == [2]


@pytest.mark.parametrize("dying_jobs", [0, 1])
def test_our_failure_with_a_bad_partner_hides_no_job_that_dies_after_the_next_round(
    node, signals, dying_jobs
):
    watcher = node.tracker.watcher
    for failed_connections in (1, 1, 0):
        watcher.begin_test(["mlx5_0"])
        signals.add("mlx5_0", GAVE_UP, failed_connections)
        node.now += 1
        watcher.end_test(["mlx5_0"], {"mlx5_0": failed_connections}, node.moment)
        node.watch()
    signals.add("mlx5_0", GAVE_UP, dying_jobs)
    assert bool(request(node.run(30))) == bool(dying_jobs)


def test_errors_of_a_rail_that_our_check_does_not_use_ask(node, signals):
    report = node.check(lambda: signals.add("mlx5_1", TIMEOUTS), mlx5_0="IBV_WC_RETRY_EXC_ERR")
    assert request(report) == ("TransportErrors", ["mlx5_1"])


@pytest.mark.parametrize("failing", [("control", "dmabuf", "peermem"), ("peermem",)])
def test_a_probes_own_retries_ask_for_nothing(node, signals, failing):
    def script(_gpu, test, nic):
        if nic != "mlx5_0" or test not in failing:
            return None
        signals.add(nic, GAVE_UP)
        return failure("write", "IBV_WC_RETRY_EXC_ERR")

    node.script = script
    node.spec = Spec(probe_request="1")
    assert request(node.run(2 * MINUTE)) is None


def test_a_probe_that_moved_no_byte_hides_no_error_of_a_job(node, signals):
    node.busy = {gpu_address(0)}
    node.spec = Spec(probe_request="1")
    node.run()
    node.during_probe = lambda: signals.add("mlx5_0", TIMEOUTS)
    assert request(node.run(30)) == ("TransportErrors", ["mlx5_0"])


def grow(node, signals, amounts, readings=3):
    for _ in range(readings):
        for nic, amount in zip(RAILS, amounts, strict=True):
            signals.add(nic, SYMBOLS, amount)
        node.run(30)
    return [(finding.code, finding.devices) for finding in node.report.findings]


def test_link_errors_far_above_the_siblings_are_a_warning_that_asks_and_ends(node, signals):
    assert grow(node, signals, [200, 1, 0, 2]) == [("LinkErrors", ["mlx5_0"])]
    assert (node.report.healthy, request(node.report)) == (True, ("LinkErrors", ["mlx5_0"]))
    assert [entry.device for entry in told(node.report, "LinkErrors")] == ["mlx5_0"]
    assert node.run(2 * HOUR + MINUTE).findings == []


@pytest.mark.parametrize(
    ("amounts", "readings"), [([200, 90, 150, 80], 5), ([2, 0, 0, 0], 9), ([9000, 0, 0, 0], 1)]
)
def test_errors_like_the_siblings_a_few_errors_and_one_burst_are_no_warning(node, signals, amounts, readings):
    assert grow(node, signals, amounts, readings) == []


def test_a_counter_at_its_maximum_is_a_warning_until_it_is_reset(node, signals):
    signals.set("mlx5_2", SYMBOLS, 65535)
    report = node.run()
    assert ([each.code for each in report.findings], request(report)) == (
        ["LinkErrors"],
        ("LinkErrors", ["mlx5_2"]),
    )
    signals.set("mlx5_2", SYMBOLS, 0)
    assert node.run().findings == []


def break_the_control(node):
    node.script = lambda gpu, test, nic: failure("write", "NoCompletion") if nic == "mlx5_0" else None


BREAKDOWNS = [
    (lambda signals: signals.fatal_pcie_errors("0000:12:01.0", 5), "PcieErrors"),
    (
        lambda signals: signals.log("pcieport 0000:12:01.0: DPC: containment event, status:0x1f03"),
        "PcieErrors",
    ),
    (lambda signals: signals.log(f"{MLX5}health recovery failed"), "NicFaulty"),
]


@pytest.mark.parametrize(("plant", "code"), BREAKDOWNS)
def test_a_breakdown_is_a_fault_through_a_reboot_until_the_control_of_a_busy_node_passes(
    node, signals, plant, code
):
    node.busy = {gpu_address(0), gpu_address(1)}
    break_the_control(node)
    plant(signals)
    assert [name for name in faults(node.run())[code] if name in RAILS] == ["mlx5_0"]
    (node.tree.root / "dev/kmsg").unlink(missing_ok=True)
    node.reboot()
    assert code in faults(node.run(10 * MINUTE))
    node.script = lambda *_: None
    assert (faults(node.run(6 * MINUTE)), node.opened) == ({}, [])


@pytest.mark.parametrize(("plant", "code"), BREAKDOWNS)
def test_an_idle_node_is_probed_for_a_breakdown_after_a_minute(node, signals, plant, code):
    plant(signals)
    assert code in faults(node.run(MINUTE - 1))
    assert node.run(1).healthy


@pytest.mark.parametrize(("plant", "code"), BREAKDOWNS)
def test_a_clear_request_ends_a_breakdown_and_a_restart_does_not_bring_it_back(node, signals, plant, code):
    plant(signals)
    assert code in faults(node.run())
    node.spec = Spec(paused=True, clear_request=ClearRequest(id="1", force=True))
    assert node.run().healthy
    node.restart()
    assert node.run().healthy


def test_a_probe_that_was_running_when_it_broke_mends_nothing(node, signals):
    def break_down():
        signals.fatal_pcie_errors("0000:12:01.0", 5)
        node.watch()

    node.during_probe = break_down
    node.spec = Spec(probe_request="1")
    assert "PcieErrors" in faults(node.run())


@pytest.mark.parametrize("recovers", [True, False])
def test_firmware_has_some_time_to_recover(node, signals, recovers):
    signals.log(f"{MLX5}poll_health:9:(pid 0): Fatal error 3 detected")
    assert node.run(MINUTE).healthy
    if recovers:
        signals.log(f"{MLX5}health recovery succeeded")
    assert node.run(MINUTE).healthy == recovers


def test_lines_from_before_the_first_agent_are_only_history_at_their_own_time(fresh):
    Signals(fresh.tree).log(f"{MLX5}health recovery failed", uptime=HOUR - 10 * MINUTE)
    fresh.spec = Spec(paused=True)
    [entry] = told(fresh.run(), "Kernel")
    assert (faults(fresh.report), entry.device, (fresh.wall - entry.time).seconds) == (
        {},
        "mlx5_0",
        10 * MINUTE,
    )


def test_lines_from_while_no_agent_ran_count_once(node, signals):
    signals.log(f"{XID}48, a")
    node.run()
    signals.log(f"{MLX5}health recovery failed", uptime=HOUR)
    node.restart()
    assert "NicFaulty" in faults(node.run())
    assert [entry.count for entry in told(node.report, "Kernel")] == [None, None]


def test_an_xid_has_the_driver_asked_and_no_address_is_kept(node, signals):
    signals.log(f"{XID}31, pid=7, name=job, MMU Fault @ 0x38bf00a5c000")
    signals.log("DMAR: [DMA Write NO_PASID] Request device [14:00.0] fault addr 0x38bf00a5c000")
    report = node.run()
    assert [entry.device for entry in told(report, "Kernel")] == [gpu_address(0), "mlx5_0"]
    assert (report.healthy, "38bf" in json.dumps(report.to_json())) == (True, False)
    assert [node.tracker.watcher.take_gpu_error() for _ in range(2)] == [True, False]


def test_traffic_and_a_few_link_errors_cause_no_write(node, signals):
    writes = node.writes
    for _ in range(20):
        signals.add("mlx5_0", TRAFFIC, 10**9)
        signals.add("mlx5_0", SYMBOLS)
        signals.log("usb 1-1: new device")
        node.run(MINUTE)
    assert node.writes == writes


def test_ceaseless_errors_cause_few_writes_and_requests(node, signals):
    random = Random(1)
    writes = node.writes
    requests = set()
    for _ in range(360):
        signals.add(random.choice(RAILS), random.choice([GAVE_UP, TIMEOUTS, GAPS, MARKS]))
        signals.log(f"{XID}{random.randrange(1000)}, a")
        requests.add(node.run(10).check_request and node.report.check_request.id)
    assert len(requests - {None}) <= 7
    assert node.writes - writes <= 25


def test_the_history_tells_of_boots_and_changes_and_outlasts_a_failed_scan(node):
    for nic in RAILS:
        node.tree.file(f"sys/class/infiniband/{nic}/fw_ver", "28.39.1002")
    node.restart()
    node.run(2 * HOUR)
    for nic in RAILS:
        node.tree.file(f"sys/class/infiniband/{nic}/fw_ver", "28.43.1014")
    node.tree.file("proc/sys/kernel/osrelease", "6.12.0")
    node.reboot()
    history = node.run().history
    assert [entry.message for entry in history] == [
        *["The node booted."] * 2,
        "The kernel went from 6.8.0-51-generic to 6.12.0.",
        "The NIC's firmware went from 28.39.1002 to 28.43.1014, on 4 devices.",
    ]
    node.tracker.see_nothing("sysfs hangs")
    assert node.tracker.report(node.wall).status.history == history
