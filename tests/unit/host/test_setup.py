"""What a scan shows of how a node is cabled and set up."""

import pytest

from gpurdma.fleet.builds import build_of
from gpurdma.host.scanning import scan
from tests.lab.shapes import function, probed, summary
from tests.lab.sysfs import gpu_address, server


@pytest.mark.parametrize(
    ("name", "link_layer", "expected"),
    [
        ("adapter card, HDR IB (200Gb/s) and 200GbE, single-port", "InfiniBand", 200),
        ("adapter card, 100Gb/s (HDR100, EDR IB and 100GbE)", "InfiniBand", None),
        ("800Gbs XDR IB / 2x400GbE", "Ethernet", 400),
        ("10/25GbE dual-port", "Ethernet", None),
        ("A card", "InfiniBand", None),
    ],
)
def test_a_port_at_100_is_held_against_its_cards_name(tmp_path, name, link_layer, expected):
    tree = server(tmp_path)
    tree.port("mlx5_0", active=True, gbps=100, link_layer=link_layer)
    (function(tree, "0000:14:00.0") / "vpd").write_bytes(
        bytes([0x82, len(name), 0]) + name.encode() + b"\x78"
    )
    status = probed(tree)
    assert status.nics[0].card_gbps == expected
    assert summary(status) == ("dmabuf healthy PortBelowCard" if expected else "dmabuf healthy")


@pytest.mark.parametrize(("total", "free", "expected"), [(0, 4_000_000, True), (65_536, 60_000, False)])
def test_kexec_handover_shows_in_meminfo(tmp_path, total, free, expected):
    server(tmp_path).file("proc/meminfo", f"MemTotal: 9 kB\nCmaTotal:   {total} kB\nCmaFree:  {free} kB")
    assert scan(tmp_path).host.kexec_handover is expected


def test_one_more_bridge_beside_a_gpu_sets_a_node_apart(tmp_path):
    tree = server(tmp_path, 2)
    before = build_of(probed(tree).to_json()).traits
    tree.bridge(tree.host_bridge("0000:f0"), "0000:f0:01.0")
    assert build_of(probed(tree).to_json()).traits == before
    tree.bridge(function(tree, gpu_address(0)).parents[1], "0000:12:1f.0")
    assert build_of(probed(tree).to_json()).traits.items() - before.items() == {
        ("{} PCIe bridges around the GPUs", "7")
    }
