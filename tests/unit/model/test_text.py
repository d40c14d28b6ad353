import pytest

from gpurdma.model.text import counted, listed


@pytest.mark.parametrize(("number", "said"), [(0, "0 nodes"), (1, "1 node"), (1200, "1,200 nodes")])
def test_a_noun_agrees_with_its_number(number, said):
    assert counted(number, "node") == said


@pytest.mark.parametrize(("names", "said"), [("", ""), ("ba", "b, a"), ("cba", "c, b and 1 more")])
def test_a_list_keeps_its_order_and_counts_what_it_leaves_out(names, said):
    assert listed(iter(names), most=2) == said
