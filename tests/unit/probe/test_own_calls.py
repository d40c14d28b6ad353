"""What the command prints by default for someone whose own ibv_reg_mr fails."""

import pytest

pytestmark = [pytest.mark.pyverbs, pytest.mark.downloads]


def printed(rig):
    done = rig.run()
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def test_a_healthy_node_with_dmabuf_alone_names_the_error_and_the_calls(rig):
    rig.standins.set(peermem=14)
    text = printed(rig)
    assert 'ibv_reg_mr on GPU memory fails with "Bad address"' in text
    assert "cuMemGetHandleForAddressRange" in text
    assert "ibv_reg_dmabuf_mr" in text


def test_a_node_on_which_both_paths_pass_points_at_the_callers_memory(rig):
    assert 'If your own ibv_reg_mr fails with "Bad address": The probe\'s passes' in printed(rig)
