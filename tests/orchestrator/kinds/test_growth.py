import pytest

from resumebench.analysis.kinds.growth import exponent, sections, show_bytes
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import parse_scenario


def test_a_chat_stores_every_prefix_of_itself(measure, backend):
    chat = {"turns": 16, "message_bytes": [10_000, 20_000], "threads_per_day": 50}
    summary = measure(kind="growth", reps=1, backend=backend, gate=["none", "resumegate"], **chat)
    for cell in summary["cells"]:
        # A checkpoint after each turn, with all messages so far, and each message once as a write.
        payload = (16 * 17 // 2 + 16) * cell["message_bytes"]
        assert cell["verdict"] == "held"
        assert payload < cell["stored_bytes"] < 1.05 * payload
        assert cell["stored_bytes"] == cell["curve"][-1]["bytes"] <= cell["disk_bytes"]
        assert 1.6 < cell["bytes_exponent"] < 2
        assert 0.8 < cell["rows_exponent"] < 1.1
        assert cell["message_exponent"] == pytest.approx(1, abs=0.05)
        assert cell["bytes_per_day"] == 50 * cell["stored_bytes"]
        assert (cell["gate"] == "resumegate") == (0 < cell["gate_share"] < 0.01)
    assert len(list(sections(summary["typed"]))) == 4


def test_a_subject_without_a_chat_is_unsupported(measure, toy):
    (cell,) = measure(kind="growth", reps=1, subject=toy("none"))["cells"]
    assert cell["verdict"] == "unsupported"
    assert "no chat workflow" in cell["evidence"]


def test_a_chat_that_would_fill_the_disk_is_refused():
    with pytest.raises(BadInput, match="the limit is 2 GB"):
        parse_scenario({"kind": "growth", "turns": 5000}, "test", "test")


def test_the_exponent_of_a_power_law_is_its_power():
    assert exponent([2, 5, 9], [3 * x**1.5 for x in (2, 5, 9)]) == pytest.approx(1.5)
    assert exponent([4, 4], [1, 2]) is None


def test_bytes_are_shown_in_decimal_units():
    shown = [show_bytes(count) for count in (0, 999, 1500, 999_999, 25e6, 3e15)]
    assert shown == ["0 B", "999 B", "1.5 kB", "1.0 MB", "25 MB", "3,000 TB"]
