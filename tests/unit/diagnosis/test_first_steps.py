"""A finding's fix is one first step, for this node's own devices and cause. The answers are model-labelled."""

import re
import shlex

import pytest

from gpurdma.diagnosis.judge import judge
from gpurdma.model.baseline import Baseline, BaselineGpu, BaselineRail, RailsOfGpu
from gpurdma.model.expectations import Expect
from tests.lab.cases import causes
from tests.lab.cases.causes import AMD, CASES, PROTECTION, both, control_fails, gpu_fails, left_alone, node
from tests.lab.reports import changed, failed, healthy
from tests.lab.sysfs import gpu_address

GPU = gpu_address(0)
IN_CHART = {"gpu_access": "default", "node": "gpu-17"}
IN_INIT = {"active": False, "awaits_subnet_manager": True}


def case(name, **changes):
    return changed(CASES[name][0], **changes)


def with_baseline(status, rails=("mlx5_2",)):
    gpu = BaselineGpu(pci=gpu_address(2), rails=[RailsOfGpu(nics=list(rails))])
    baseline = Baseline(
        since=status.last_probe_time, gpus=[gpu], rails=[BaselineRail(nic=name) for name in rails]
    )
    return changed(status, host=IN_CHART).but(baseline=baseline)


def without_rdma(**cards):
    return case("no NIC", host={"network_cards": cards})


def fix(status, code):
    return next(finding.fix for finding in judge(status).findings if finding.code == code)


STEPS = {
    "a lost GPU": (
        with_baseline(node(gpu={"lost": True, "serial": "1650"}, only=0)),
        "GpuLost",
        ["Power-cycle the node, once", f"{GPU} (serial 1650)", "`kubectl gpurdma reprobe gpu-17 --relearn`"],
        ["--gpu"],
    ),
    "a lost GPU in a VM": (
        node(host={"virtual_machine": True}, gpu={"lost": True}, only=0),
        "GpuLost",
        ["Stop the virtual machine"],
        ["reseated", "--relearn"],
    ),
    "an empty place": (
        node(host={"empty_gpu_slots": ["0000:92:00.0"]}),
        "GpuLost",
        ["`--gpu '^0000:92:00.0'`"],
        ["--relearn"],
    ),
    "ECC errors": (
        case("ECC errors on a GPU that passed"),
        "GpuFaulty",
        [f"`nvidia-smi --gpu-reset -i {GPU}`", "replaced"],
        [gpu_address(1)],
    ),
    "a failed row remap": (
        node(gpu={"remap_failed": True, "needs_reset": True, "ecc_errors": 3}, only=0),
        "GpuFaulty",
        [f"Have GPU {GPU} replaced"],
        ["--gpu-reset"],
    ),
    "worn SRAM": (node(gpu={"sram_failed": True}, only=0), "GpuFaulty", ["replaced"], ["--gpu-reset"]),
    "an AMD GPU that hangs": (
        changed(node(gpu=AMD), gpu={"hangs": 2}, only=0),
        "GpuFaulty",
        ["reboot"],
        ["nvidia-smi"],
    ),
    "a GPU with no driver": (
        case("one GPU that the driver did not take"),
        "GpuFaulty",
        [f"`echo {GPU} > /sys/bus/pci/drivers_probe`"],
        ["--gpu-reset"],
    ),
    "a GPU that does not start": (
        node(gpu={"device_node_error": "EIO"}, only=0),
        "GpuFaulty",
        ["Power-cycle"],
        ["--gpu-reset", "chart"],
    ),
    "no GPU starts": (
        node(gpu={"device_node_error": "EIO"}),
        "GpuFaulty",
        ["Suspect the driver"],
        ["replaced"],
    ),
    "one NIC's firmware": (
        case("crashed firmware"),
        "NicFaulty",
        ["`devlink health show pci/0000:13:01.0`"],
        ["rdma-core"],
    ),
    "every NIC alike": (
        case("a NIC that cannot make a queue"),
        "NicFaulty",
        ["rdma-core 56.1"],
        ["replaced"],
    ),
    "a dead port": (
        with_baseline(case("one rail died")),
        "RailPortDown",
        ["Reseat the cable of mlx5_2", "`kubectl gpurdma reprobe gpu-17 --relearn`"],
        ["subnet manager"],
    ),
    "a dead port with no past": (case("one rail died"), "RailPortDown", ["`--nic '^mlx5_2'`"], ["--relearn"]),
    "a dead port that a new baseline would not accept": (
        with_baseline(case("one rail died"), rails=[]),
        "RailPortDown",
        ["^mlx5_2"],
        ["--relearn"],
    ),
    "a port in INIT": (node(nic=IN_INIT, only=2), "RailPortDown", ["subnet manager", "mlx5_2"], ["Reseat"]),
    "every port in INIT": (
        node(nic=IN_INIT),
        "NoActivePort",
        ["Start the subnet manager"],
        ["Reseat", "RoCE"],
    ),
    "every port down": (node(nic={"active": False}), "RailPortDown", ["switch"], ["Reseat"]),
    "Slingshot": (without_rdma(**{"17db:0501": "none"}), "NoRdmaDevice", ["Slingshot"], ["modprobe", "load"]),
    "Slingshot by its driver": (without_rdma(**{"1590:0371": "cxi_ss1"}), "NoRdmaDevice", ["Slingshot"], []),
    "a card without its module": (
        without_rdma(**{"14e4:1760": "bnxt_en", "14e4:165f": "tg3"}),
        "NoRdmaDevice",
        ["`modprobe -a bnxt_re ib_uverbs`"],
        ["mlx5_ib", "cloud"],
    ),
    "cards on vfio": (without_rdma(**{"15b3:1021": "vfio-pci"}), "NoRdmaDevice", ["vfio"], ["Fit"]),
    "no card for RDMA": (without_rdma(**{"1d0f:ec20": "ena"}), "NoRdmaDevice", ["RDMA NIC"], ["modprobe"]),
    "an integrated GPU": (case("an integrated GPU"), "GpuUnsupported", ["cudaHostAlloc"], ["hipHostMalloc"]),
    "a stuck worker": (gpu_fails(failed("load", "WorkerStuck")), "ProbeTimeout", ["reboot"], ["timeout"]),
    "one hang": (
        node(gpu={"export": failed("init", "Timeout")}, only=0),
        "ProbeTimeout",
        ["`dmesg | grep -F -e 0000:13:00`"],
        [],
    ),
    "a worker that was killed": (
        changed(gpu_fails(failed("init", "SIGKILL")), host=IN_CHART),
        "ProbeCrashed",
        ["agent.resources"],
        ["--verbose"],
    ),
    "a crash": (case("a crash in the export"), "ProbeCrashed", [f"--gpu {GPU}"], ["memory limit"]),
    "an image's libcuda": (case("an image's own libcuda"), "GpuDriverMismatch", ["580.95.05"], []),
    "no fabric manager": (case("NVSwitches not set up"), "FabricManagerNotReady", ["580.95.05"], ["ib_umad"]),
    "no ib_umad": (
        case(
            "NVSwitches not set up", host={"unloaded_modules": ["ib_umad"], "other_rdma_devices": ["mlx5_9"]}
        ),
        "FabricManagerNotReady",
        ["`modprobe ib_umad`"],
        [],
    ),
    "a pod with one GPU": (
        changed(case("GPUs not given to the pod"), gpu={"export": causes.NO_EXPORT}, only=0),
        "GpuHidden",
        ["only the GPUs that it was given", f"`--gpu {GPU}`"],
        ["chart"],
    ),
    "an AMD GPU newer than the runtime": (
        case("an AMD GPU newer than the runtime", host=IN_CHART),
        "GpuRuntimeTooOld",
        ["agent.rocmPath"],
        ["gpuAccess"],
    ),
    "no MIG instance": (case("MIG, all taken"), "MigUnavailable", [f"-i {GPU}"], []),
    "a silent kubelet": (
        gpu_fails(left_alone("GpuBusy"), busy=None, usage_error="the kubelet did not answer"),
        "GpuBusy",
        ["kubelet"],
        ["NVML"],
    ),
    "no NVML": (
        gpu_fails(left_alone("GpuBusy"), busy=None, usage_error="NVML does not start (NVML_ERROR_UNKNOWN)"),
        "GpuBusy",
        ["utility"],
        ["kubelet"],
    ),
    "nouveau": (case("nouveau", host=IN_CHART), "GpuDriverUnavailable", ["nouveau"], ["gpuAccess", "AMD"]),
    "no driver": (case("no driver on any GPU"), "GpuDriverUnavailable", ["`modprobe nvidia`"], ["AMD"]),
    "no libcuda": (case("no libcuda"), "GpuDriverUnavailable", ["only if it asks for a GPU"], ["AMD"]),
    "no /dev/kfd": (case("no /dev/kfd"), "GpuDriverUnavailable", ["/dev/kfd"], []),
    "bnxt_re's queue pairs": (
        case("a provider that cannot make a queue pair"),
        "RdmaProviderMismatch",
        ["rdma-core 56.4", "library that comes with"],
        ["IP address"],
    ),
    "no /dev/infiniband": (
        case("no /dev/infiniband"),
        "RdmaDevicesHidden",
        ["/dev/infiniband"],
        ["modprobe"],
    ),
    "no ib_uverbs": (
        case("no /dev/infiniband", host={"modules": ["ib_core", "mlx5_ib"]}),
        "RdmaDevicesHidden",
        ["`modprobe ib_uverbs`"],
        ["privileged"],
    ),
    "a port that is switched off": (
        case("a port that a CNI handed back", host=IN_CHART, nic={"interface": "eth3"}),
        "PortAdminDown",
        ["`ip link set dev eth3 up`", "^mlx5_0", "agent.nics"],
        ["--nic"],
    ),
    "ROCm 5.4": (case("ROCm 5.4"), "GpuDriverTooOld", ["ROCm 5.6"], ["NVIDIA"]),
    "an old provider": (case("a provider that gained it later"), "RdmaCoreTooOld", ["rdma-core 48"], []),
    "bnxt_re without dma-buf": (case("a provider that has it"), "NicLacksDmabuf", ["bnxt_en"], ["mlx5 "]),
    "a buffer that moves on a new kernel": (
        case("an AMD buffer that left the GPU", host={"kernel": "6.16.1"}),
        "BufferMovedToHost",
        ["PCIe switch"],
        ["6.15"],
    ),
    "no peer memory for AMD": (case("inbox drivers", gpu=AMD), "PeermemNotLoaded", ["DKMS"], ["nvidia"]),
    "no path without peer memory": (case("neither"), "PeermemNotLoaded", ["modprobe"], ["Nothing"]),
    "ACS": (
        node(pair={"acs_redirect": ["0000:12:00.0", "0000:12:01.0"]}),
        "AcsRedirect",
        ["pci=disable_acs_redir=0000:12:00.0;0000:12:01.0"],
        ["ATS"],
    ),
    "ACS in a VM": (
        case("ACS, and transfers pass", host={"virtual_machine": True}),
        "AcsRedirect",
        ["ATS"],
        ["disable_acs_redir"],
    ),
    "an IOMMU on Arm": (
        node(host={"arch": "aarch64"}, nic={"iommu": "translating"}, pair=both(PROTECTION)),
        "IommuTranslation",
        ["iommu.passthrough=1"],
        ["iommu=pt"],
    ),
    "wrong bytes": (
        case("corruption", host=IN_CHART),
        "DataCorrupted",
        ["`kubectl gpurdma verify gpu-17`"],
        [],
    ),
    "wrong bytes in host memory": (
        node(nic={"control": causes.DROPPED}, only=0),
        "DataCorrupted",
        ["Have mlx5_0 replaced"],
        [],
    ),
    "BAR1 is full": (node(pair=both(failed("register", "ENOMEM"))), "RegistrationFailed", ["BAR1"], []),
    "another errno": (case("an errno of no known cause"), "RegistrationFailed", ["dmesg"], ["BAR1"]),
    "unread ACS": (case("unreadable ACS is not guessed at"), "TransferFailed", ["as root"], []),
    "ACS that was read": (node(pair=both(PROTECTION)), "TransferFailed", ["dmesg"], ["as root"]),
    "RoCE without an address": (
        case("no address to connect to", nic={"link_layer": "Ethernet"}),
        "LoopbackUnavailable",
        ["IP address"],
        ["subnet manager"],
    ),
    "InfiniBand without a loopback": (
        case("a fabric that drops loopback"),
        "LoopbackUnavailable",
        ["partition"],
        ["IP address"],
    ),
    "an EFA that is used up": (
        changed(control_fails(failed("connect", "ENOMEM")), nic={"driver": "efa"}),
        "LoopbackUnavailable",
        ["used up"],
        ["security group"],
    ),
    "cuMemAlloc alone": (
        case("cuMemCreate does not register"),
        "AllocatorsDiffer",
        ["ENABLE=0"],
        ["ENABLE=1"],
    ),
    "cuMemCreate alone": (case("only cuMemCreate passes"), "AllocatorsDiffer", ["ENABLE=1"], ["ENABLE=0"]),
    "a machine with no switch": (
        case("no switch in common"),
        "FarTopology",
        ["NCCL_NET_GDR_LEVEL"],
        ["Move"],
    ),
    "an EFA through the CPU": (
        node(nic={"driver": "efa"}, pair={"distance": "NODE"}),
        "FarTopology",
        ["built"],
        ["NCCL"],
    ),
    "Grace": (case("Grace, as built"), "FarTopology", ["built"], ["Move"]),
    "a flat VM": (case("a flat VM"), "VirtualTopology", ["NCCL_TOPO_FILE"], ["Nothing is wrong"]),
    "Gaudi": (case("Gaudi"), "GpuVendorUnsupported", ["vendor's own tools"], ["Nothing is"]),
    "a small BAR1 in a VM": (case("a small BAR1", host={"virtual_machine": True}), "Bar1Small", ["host"], []),
    "slow cables": (case("every cable at 100 Gb/s"), "NotAsExpected", ["mlx5_0", "cable"], ["order"]),
    "too few GPUs": (node().but(expect=Expect(gpus=9)), "NotAsExpected", ["lspci"], ["cable"]),
    "a mark": (
        case("blamed by a check", host=IN_CHART),
        "FailedCheck",
        ["`kubectl gpurdma verify gpu-17`"],
        [],
    ),
}
"""What was seen and a finding's code; then what its fix says, and what it does not."""


@pytest.mark.parametrize(("status", "code", "said", "unsaid"), STEPS.values(), ids=STEPS)
def test_the_fix_is_for_this_nodes_cause(status, code, said, unsaid):
    text = fix(status, code)
    assert [words for words in said if words not in text] == [], text
    assert [words for words in unsaid if words in text] == [], text


@pytest.mark.parametrize("host", [{"node": "gpu-17"}, IN_CHART], ids=["a command", "the agent"])
def test_no_fix_holds_a_placeholder(host):
    for status in [seen for seen, *_ in (*CASES.values(), *STEPS.values())]:
        for finding in judge(changed(status, host=host)).findings:
            assert not re.search(r"<\w|\b(NAME|ADDRESS|NODE|None)\b", finding.fix), finding


def test_a_nodes_text_stays_one_word_of_a_command():
    name = "a'; reboot; $(id) b"
    status = node(gpu={"rails": [name]}, nic={"name": name, "active": False}, pair={"nic": name}, only=0)
    (flag,) = re.findall("`(--nic .*)`", fix(status, "RailPortDown"))
    assert shlex.split(flag) == ["--nic", f"^{name}"]


def test_a_line_break_in_a_nodes_text_starts_no_line_of_a_fix():
    assert "\n" not in fix(node(gpu={"lost": True, "serial": "1\nreboot"}, only=0), "GpuLost")


def with_acs_on_every_port(status):
    pairs = [
        pair.but(acs_redirect=[f"{pair.gpu[:8]}1f.0", f"{pair.gpu[:8]}{number:02x}.1"])
        for number, pair in enumerate(status.pairs)
    ]
    return status.but(pairs=pairs)


def test_every_bridge_of_a_large_node_is_in_its_fix():
    assert fix(with_acs_on_every_port(healthy(8, 4)), "AcsRedirect").count("0000:") == 8 + 32


def test_a_command_is_never_cut_short():
    text = fix(with_acs_on_every_port(healthy(8, 16)), "AcsRedirect")
    assert ("0000:" in text, text.endswith("...")) == (False, False)


@pytest.mark.parametrize(
    "changes",
    [
        {"nic": {"active": False}},
        {"nic": IN_INIT},
        {"nic": {"active": False, "admin_down": True}},
        {"nic": {"hidden": True}},
        {"nic": {"active": None, "port_error": "ENXIO"}},
        {"nic": {"control": failed("connect", "NoGid")}, "pair": both(None)},
        {"gpu": {"lost": True, "uuid": "GPU-" + "a" * 36}},
        {"gpu": {"ecc_errors": 1, "uuid": "GPU-" + "a" * 36}},
        {"pair": both(causes.DROPPED)},
        {"pair": both(failed("write", "Timeout"))},
    ],
)
def test_a_fix_stays_short_where_every_device_of_a_large_node_fails(changes):
    findings = judge(changed(with_baseline(healthy(8, 4)), **changes)).findings
    assert findings
    assert [finding for finding in findings if len(finding.fix) > 500] == []
