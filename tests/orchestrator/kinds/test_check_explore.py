"""The searches on a workflow of the user's own."""

import json

import pytest
from checked_project import check, verdicts  # noqa: F401

from resumebench.errors import BadInput
from resumebench.orchestrator.plan.check import seconds_of

TWO_PAYMENTS = """
paid = set()

def ask(state):
    interrupt("Pay?")
    return {"done": ["ask"]}

def pay(state):
    for to in ("acme", "zenith"):
        %s
    return {"done": ["pay"]}

graph = chain(ask, pay)
"""


@pytest.mark.parametrize(
    ("text", "seconds"), [("60s", 60), (" 1.5 M", 90), ("1h", 3600), ("45", 45), ("", 0), ("0s", 0)]
)
def test_a_duration_is_read_as_people_write_it(text, seconds):
    assert seconds_of(text) == seconds


@pytest.mark.parametrize("text", ["soon", "-5s", "60ms", "1e3", "nan", "True", "61m", "9" * 400])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(BadInput, match=r"--explore .*(such as 60s|longest search)"):
        seconds_of(text)


def test_a_failure_becomes_a_finding_with_its_steps(check, monkeypatch):  # noqa: F811
    monkeypatch.setattr("resumebench.orchestrator.kinds.chaos.shrinking._LAST_TRIES", 1)
    checked = check(TWO_PAYMENTS % "bank.pay(to, 5)", explore="60s", probe="explore", lease_s=0.1)
    assert (checked.exit_status, verdicts(checked)["explore"]) == (1, "violated")
    (finding,) = checked.findings
    assert (finding["effect"], finding["node"], finding["due"]) == ("pay", "pay", 2)
    assert finding["fired"] > 2 and 2 <= len(finding["numbered"]) <= 6
    case = checked.folder / finding["file"]
    assert json.loads(case.read_text())["scenario"]["target"] == "app.py:graph"
    assert f"resumebench replay {case}" in (checked.folder / "junit.xml").read_text()


def test_a_key_that_every_run_shares_passes_and_the_pass_says_how_much(check):  # noqa: F811
    body = TWO_PAYMENTS % "bank.pay(to, 5, key=to)"
    checked = check(body, key="key", explore=2, probe="explore", lease_s=0.1)
    assert checked, checked
    assert "The search put " in checked.summary["finding"]


def test_a_workflow_that_remembers_between_runs_is_refused(check):  # noqa: F811
    with pytest.raises(BadInput, match="a second run in the same process"):
        check(TWO_PAYMENTS % "to in paid or bank.pay(to, 5); paid.add(to)", explore="1s")
