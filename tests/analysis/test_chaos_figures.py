"""The figures of a search stay small, and still show what matters."""

import random

from resumebench.analysis.history import Call, Due, Emission, State, TrialHistory
from resumebench.analysis.kinds.chaos import reach
from resumebench.analysis.kinds.chaos.history_figure import history_figure
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.kinds.chaos.results import as_shown

FAULTS, POINTS = ("kill", "freeze", "<b>stall"), ("before pay", "after pay", "never hit")


def long_search(runs, repeated):
    """Each run meets two faults, and the run of that number pays twice."""
    draw, calls, emissions, taken = random.Random(0), [], [], []
    names, where = [f"run-{number}" for number in range(runs)], {"worker": "w", "host": "h"}
    for number, run in enumerate(names):
        at_ns = number * 10**7
        for method in ("resume", "inspect"):
            times = {"began_ns": at_ns, "ended_ns": at_ns + draw.randrange(10**9)}
            told = {"status": "ok", "state": State(status="finished"), **times, **where}
            calls.append(Call(id=len(calls), method=method, run=run, **told))
        emissions += [Emission(run=run, step="pay", at_ns=at_ns, **where)] * (
            1 + (number == repeated)
        )
        for step, name in enumerate(draw.sample(FAULTS, 2)):
            span = {"from_ns": at_ns, "until_ns": at_ns + 10**6}
            taken.append({"run": run, "step": step, "name": name, "at": POINTS[step], **span})
    dues = [Due(run=run, step="pay") for run in names]
    records = {"runs": names, "calls": calls, "emissions": emissions, "dues": dues}
    return TrialHistory(cell=0, rep=0, **records, measures={"taken": taken, "points": POINTS})


def test_one_failure_among_many_runs_is_drawn_in_a_bounded_figure():
    trial = long_search(1500, repeated=1001)
    figure = history_figure(trial)
    markers = {trace.name: trace for trace in figure.data if trace.name}
    assert markers["duplicated (1)"].y == (1002,)
    assert len(markers["once (1,499)"].y) <= 500
    assert all(len(trace.x) <= 301 for trace in figure.data if trace.type == "bar")
    assert figure.layout.yaxis2.ticktext[0].startswith("&lt;b&gt;stall")
    assert as_shown(trial).runs == ("run-1001",)


def test_what_was_reached_is_told_from_what_was_missed_or_never_drawn():
    trial = long_search(30, repeated=None)
    missed = {**trial.measures["taken"][0], "name": "cancel", "missed": "it had ended"}
    trial.measures["taken"].append(missed)
    at_points = reach.at_points([Search.of(trial)])
    assert (list(at_points.index), reach.share(at_points)) == (list(POINTS), "6 of 12")
    assert list(at_points["cancel"]) == [0, None, None]
    assert reach.in_one_run([Search.of(trial)]).sum().sum() == 30
