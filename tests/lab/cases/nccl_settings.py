"""What the real NCCL does with a setting. tests/gpu holds this table against NCCL, and tests/unit against the rules.

The node has one GPU with the rail mlx5_1, and mlx5_0 and mlx5_10 on its other CPU. Only dma-buf works.
"""

from typing import Literal, NamedTuple

from gpurdma.job.explanation import Explanation
from gpurdma.model.resource import Status
from tests.lab.containers import explain, output
from tests.lab.reports import changed, failed, healthy

Outcome = Literal["gpudirect", "host", "tcp", "fails"]

LAYOUTS: dict[str, dict[str, object]] = {
    "PIX": {"distance": "PIX"},
    "PXB": {"distance": "PXB"},
    "Broadcom": {"distance": "PXB", "nested_switches": True},
    "PHB": {"distance": "NODE"},
    "SYS": {"distance": "SYS"},
    "Grace": {"distance": "NODE"},
}


class Case(NamedTuple):
    layout: str
    env: dict[str, str]
    outcome: Outcome

    def __str__(self) -> str:
        return " ".join([self.layout, *(f"{name}={value}" for name, value in self.env.items())])


def _each(layout: str, name: str, beside: dict[str, str] | None = None, **values: list[str]) -> list[Case]:
    """Make a case of each value of one variable. The values are listed under their outcome."""
    outcomes: tuple[Outcome, ...] = ("gpudirect", "host", "tcp", "fails")
    return [
        Case(layout, {name: value, **(beside or {})}, outcome)
        for outcome in outcomes
        for value in values.get(outcome, [])
    ]


_LEVEL = "NCCL_NET_GDR_LEVEL"
_HCA = "NCCL_IB_HCA"

CASES = [
    *(Case(layout, {}, "gpudirect") for layout in ("PIX", "PXB", "Broadcom", "Grace")),
    *(Case(layout, {}, "host") for layout in ("PHB", "SYS")),
    *_each("PIX", "NCCL_IB_DISABLE", gpudirect=["0", "", "true", "08", "9" * 20], tcp=["1", "0x1", "-1", " 2nd"]),
    *_each("PIX", "NCCL_IB_DISABLE", {"NCCL_NET": "IB"}, fails=["1"]),
    *_each("PIX", "NCCL_DMABUF_ENABLE", gpudirect=["1", "", "2"], host=["0", "false", "true", "0x0"]),
    *_each("PIX", "NCCL_NET", gpudirect=["IB", "ib"], tcp=["Socket", "SOCKET"], fails=["", "RoCE", '"IB"', "IB "]),
    *_each("PIX", "NCCL_NET", {"NCCL_NET_PLUGIN": "none"}, gpudirect=["IB"], fails=["UCX"]),
    *_each("PIX", "NCCL_NET_GDR_READ", gpudirect=["1", ""], host=["0", "on"]),
    *_each("PIX", "NCCL_NET_GDR_C2C", gpudirect=["0"]),
    *_each("PIX", _LEVEL, gpudirect=["PIX", "1", "loc", "", " 0", "-1"], host=["LOC", "0", "NVL", "C2C", "0x"]),
    *_each("PXB", _LEVEL, gpudirect=["PXB", "2", "pix"], host=["PIX", "1"]),
    *_each("Broadcom", _LEVEL, gpudirect=["PIX"], host=["NVB"]),
    *_each("PHB", _LEVEL, gpudirect=["PHB", "SYS", "3", "0x3", "010"], host=["phb", "NODE", "PXN", "P2C", "2"]),
    *_each("SYS", _LEVEL, gpudirect=["SYS", "4", "5", "99"], host=["PHB", "3"]),
    *_each("Grace", "NCCL_NET_GDR_C2C", gpudirect=["1"], host=["0"]),
    *_each("Grace", "NCCL_NET_GDR_C2C", {_LEVEL: "PHB"}, gpudirect=["0"]),
    *_each("Grace", "NCCL_NET_GDR_C2C", {_LEVEL: "PXB"}, host=["0"]),
    *_each("PIX", _HCA, gpudirect=["", "mlx5", "=mlx5_1", "mlx5_1:1", "^mlx5_0", "^=mlx5_10", ",mlx5_1,"]),
    *_each("PIX", _HCA, gpudirect=["mlx5_1:1:0", "=", "^mlx5_1:2"], host=["mlx5_0", "^=mlx5_1", "mlx5_0, mlx5_1"]),
    *_each("PIX", _HCA, tcp=["mlx5_*", '"mlx5_1"', "=mlx5", "^mlx5", "^", "=^mlx5_0", "mlx5_1:2", "MLX5_1", "ib0"]),
    *_each("PIX", _HCA, {_LEVEL: "SYS"}, gpudirect=["mlx5_0"]),
    *_each("PIX", _HCA, {"NCCL_NET": "IB"}, fails=["eth0"]),
]  # fmt: skip


def _node(layout: str) -> Status:
    node = healthy(1, 3)
    pair = {"peermem": failed("register", "EFAULT"), **LAYOUTS[layout]}
    node = changed(node, gpu={"rails": ["mlx5_1"], "coherent": layout == "Grace"}, pair=pair)
    nics = [nic.but(name="mlx5_10") if nic.name == "mlx5_2" else nic for nic in node.known_nics]
    return node.but(nics=nics, pairs=[pair for pair in node.known_pairs if pair.nic == "mlx5_1"])


def judged(case: Case) -> Explanation:
    """Judge a container that has the GPU, all three NICs and these variables."""
    node = _node(case.layout)
    devices = [
        f"/dev/infiniband/uverbs{index} yes {nic.pci}  {nic.name}"
        for index, nic in enumerate(node.known_nics)
    ]
    return explain(output(case.env, device=devices, gpu=[node.known_gpus[0].pci]), node)


def foretold(case: Case) -> Outcome:
    """Give the outcome that the answer and its words foretell."""
    explanation = judged(case)
    if explanation.answer == "clear":
        return "gpudirect"
    [error] = [finding for finding in explanation.findings if finding.severity == "error"]
    if "fails to start" in error.message:
        return "fails"
    return "tcp" if "TCP" in error.message else "host"
