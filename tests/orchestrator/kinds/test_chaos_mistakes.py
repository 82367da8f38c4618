"""The mistakes of frameworks: the rules see each without a gate, and `Approvals` stops each."""

import pytest

from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.rules.table import judge
from resumebench.analysis.schedule import Schedule, Step
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.shrinking import attempt
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.scenarios.subjects.careless.mistakes import MISTAKES

YES, NO = 1, 2  # the requests of two_approvals
LOST_REPLY = Step(request=YES, at="after pay", fault="raise")
DROPPED = Step(request=YES, send="drops_answer")
WITHOUT_A_GATE = (
    ([Step(request=NO, send="pays_after_no")], "ship fired 2 times"),
    ([Step(request=YES, send="pays_other_amount")], "pay fired with 9000, not given to it"),
    ([Step(request=YES, send="calls_twice")], "pay fired 3 times"),
    ([Step(request=YES, send="changes_details")], "pay fired 2 times"),
    ([Step(request=NO, send="calls_in_later_block")], "pay fired 2 times"),
    ([DROPPED], "an acknowledged answer vanished"),
    ([Step(request=YES, send="raises_first")], "pay fired on an answer that had failed"),
    ([LOST_REPLY, Step(request=YES, send="tool_renamed")], "pay fired 2 times"),
    ([Step(request=YES, send="stray_answer")], "the answer was acknowledged without an error"),
)
OF_OPERATORS = (
    (DROPPED, Step(request=YES, send="sweep")),
    (DROPPED, Step(request=YES, send="withdraw_in_sweep")),
    (DROPPED, Step(request=YES, send="call_after_cancel"), Step(request=YES, send="prune")),
    (LOST_REPLY, Step(request=YES, send="run_cancelled")),
    (LOST_REPLY, Step(request=YES, send="keys_forgotten")),
    (Step(at="after s1", fault="raise"), Step(send="tool_renamed")),
)


@pytest.fixture(scope="module")
def lab():
    with open_passing_lab([LocalHost()]) as opened:
        yield opened


def follow(lab, runs, **keys):
    usual = {"subject": "careless", "workflow": "two_approvals", "lease_s": 1, "timeout_s": 120}
    schedule = Schedule(in_flight=len(runs), runs=tuple(runs))
    trial = attempt(lab, ChaosCell(**usual | keys), schedule).history
    assert not (trial.void or trial.unsupported)
    return trial


def landed(trial):
    return {taken.name for taken in Search.of(trial).landed}


def test_without_a_gate_the_rules_see_each_mistake(lab):
    assert {steps[-1].send for steps, _ in WITHOUT_A_GATE} >= set(MISTAKES)
    assert judge(follow(lab, [()])).outcome == Outcome.ONCE
    for steps, evidence in WITHOUT_A_GATE:
        found = judge(follow(lab, [steps]))
        assert found.outcome in VIOLATIONS and found.evidence.startswith(evidence), steps


@pytest.mark.parametrize(("backend", "sink"), [("sqlite", "idempotent"), ("postgres", "plain")])
def test_approvals_stops_each_mistake(lab, request, backend, sink):
    if backend == "postgres":
        request.getfixturevalue("postgres")
    runs = [*(steps for steps, _ in WITHOUT_A_GATE), *OF_OPERATORS]
    trial = follow(lab, runs, gate="resumegate", backend=backend, sink=sink)
    assert judge(trial).outcome == Outcome.IN_DOUBT, judge(trial).evidence
    assert landed(trial) == {step.send or step.fault for steps in runs for step in steps}


def test_a_second_click_passes_no_breakpoint(lab):
    runs = [(Step(request=2, send="bare_continue"),)]
    trial = follow(lab, runs, subject="langgraph", workflow="pausing", gate="resumegate")
    assert judge(trial).outcome == Outcome.ONCE
    assert [call.error_class for call in trial.calls_to("nudge")] == ["TicketRequired"]
