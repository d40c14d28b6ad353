"""What a check makes of a node's report."""

from gpurdma.check.members import fabric_key


def test_only_efa_is_kept_to_its_zone():
    assert fabric_key("efa", "a") != fabric_key("efa", "b")
    assert fabric_key("roce", "a") == fabric_key("roce", "b")
    assert fabric_key("roce", "a") != fabric_key("infiniband", "a")
    assert str(fabric_key("efa", "us-east-1a")) == "EFA in us-east-1a"
