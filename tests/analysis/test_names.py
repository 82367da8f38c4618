"""Points and probes are stored as text, and must come back from it unchanged."""

from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.points import Point
from resumebench.analysis.probes import Family, Probe


def test_a_point_is_taken_apart():
    assert Point.parse("before put #12") == Point("before", "put", 12)
    assert Point.parse("after pay") == Point("after", "pay")
    assert Point.parse("answer accepted #2") == Point(None, "answer accepted", 2)
    assert Point.parse("afterwards") == Point(None, "afterwards")


@given(st.lists(st.sampled_from(["before ", "after ", " #", "0", "1", "2", "pay", "\n"])))
def test_any_text_of_a_point_comes_back(parts):
    assert str(Point.parse("".join(parts))) == "".join(parts)


@given(st.sampled_from(Family), st.text() | st.just("after a: b"))
def test_a_probe_comes_back_whatever_its_case(family, case):
    assert Probe.parse(str(Probe(family, case))) == Probe(family, case)
