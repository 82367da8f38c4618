"""One history gets one judgement, whichever kind is given it."""

import functools
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_rules import CASES, FINISHED, PARKED, REJECTED, RUNNING, Script

from resumebench.analysis.history import State, TrialHistory
from resumebench.analysis.kinds.table import KINDS
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.rules import table
from resumebench.analysis.rules.rule import Evidence, Rule
from resumebench.analysis.run import Run, read_run
from resumebench.analysis.summary import summarize

HERE = Path(__file__).parent
# A stored run of each kind lends the keys of a cell, and the measures that the kind needs.
LENDERS = {
    **{kind: HERE / "released/paper" / kind for kind in ("race", "window", "kill", "overhead")},
    **{kind: HERE / "released" / kind for kind in ("fault", "load", "growth", "upgrade", "check")},
    "conformance": HERE / "released/paper/conformance",
    "chaos": HERE / "released-2/chaos",
}
PROBES = {"conformance": "interrupt", "check": "kill: after pay"}
LEFT_OUT = ("stage", "due_fields", "taken", "shrunk", "excused", "faulty", "lease_s")


@functools.cache
def lent(kind):
    run = read_run(LENDERS[kind])
    trial, probe = run.history[0], {"probe": PROBES[kind]} if kind in PROBES else {}
    cells = [run.manifest.cells[trial.cell] | probe]
    measures = {key: value for key, value in trial.measures.items() if key not in LEFT_OUT}
    return run.manifest.model_copy(update={"cells": cells, "unsupported": {}}), measures | probe


def summary_by(kind, scripts):
    manifest, measures = lent(kind)
    parts = {
        part: [record for script in scripts for record in getattr(script, part)]
        for part in ("calls", "emissions", "dues")
    }
    runs, measures = [script.run for script in scripts], measures | {"lease_s": 1}
    trial = TrialHistory(cell=0, rep=0, runs=runs, measures=measures, **parts)
    return summarize(Run(manifest, (trial,)))


def agreed(scripts):
    """The outcome and the broken rules, on which every kind has to agree."""
    summaries = {kind: summary_by(kind, scripts) for kind in KINDS}
    cells = {kind: summary.cells[0] for kind, summary in summaries.items()}
    found = {kind: (cell.worst, dict(cell.broken_rules)) for kind, cell in cells.items()}
    assert found == dict.fromkeys(KINDS, found["race"])
    violated = cells["race"].worst in VIOLATIONS
    assert {cell.verdict == "violated" for cell in cells.values()} == {violated}
    assert bool(summaries["check"].findings) == violated
    return found["race"]


def raced(run="r"):
    """A race's figures need a racer, and this one changes nothing."""
    return Script(run).call("recover", status="refused", role="racer")


STATES = st.sampled_from(
    [
        PARKED,
        RUNNING,
        FINISHED,
        FINISHED,
        REJECTED,
        State(status="unknown"),
        State(status="in_doubt"),
    ]
)
REPLIES = st.builds(dict, state=STATES) | st.builds(
    dict, state=st.none(), status=st.sampled_from(["refused", "failed", "died"])
)
PAYS = st.sampled_from([None, None, True, True, False])
STEPS = st.one_of(
    st.builds(
        lambda reply, role: lambda s: s.start(**reply, role=role),
        REPLIES,
        st.sampled_from(["client", "repeat"]),
    ),
    st.builds(
        lambda answer, pays, reply, role: lambda s: s.answer(answer, pays, **reply, role=role),
        st.booleans(),
        PAYS,
        REPLIES,
        st.sampled_from(["client", "racer", "rival"]),
    ),
    st.builds(lambda state: lambda s: s.look(state), STATES | st.none()),
    st.just(lambda s: s.call("release", FINISHED, role="operator")),
    st.just(Script.sent_early),
)
RUNS = st.sampled_from([play for _, play in CASES.values()]) | st.builds(
    lambda steps, end: (
        lambda s: functools.reduce(lambda s, step: step(s), steps, s.start()).look(end)
    ),
    st.lists(STEPS, max_size=5),
    st.just(FINISHED) | STATES,
)


@settings(max_examples=150)
@given(st.lists(RUNS, min_size=1, max_size=3))
def test_every_kind_agrees_on_repeats_consent_loss_and_stranding(runs):
    agreed([play(raced(f"run {number}")) for number, play in enumerate(runs)])


@pytest.mark.parametrize("name", CASES)
def test_every_kind_gives_the_known_answer(name):
    outcome, play = CASES[name]
    assert agreed([play(raced())])[0] == outcome


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("a no that pays the yes", "unapproved"),
        ("finished too soon", "lost"),
        ("asked again", "lost"),
    ],
)
def test_the_broken_rule_is_named(name, rule):
    assert rule in agreed([CASES[name][1](raced())])[1]


def test_a_new_rule_is_one_function_and_one_line(monkeypatch):
    def keyless(run):
        yield from (Evidence(f"{e.step} had no key", [e]) for e in run.emissions if e.answer)

    added = Rule("keyless", Outcome.PROPERTY_VIOLATED, keyless, "Send a key.")
    monkeypatch.setattr(table, "RULES", (*table.RULES, added))
    scripts = [raced().start().answer().look()]
    assert agreed(scripts) == (Outcome.PROPERTY_VIOLATED, {"keyless": 1})
    (finding,) = summary_by("check", scripts).findings
    told = finding.rule, finding.message, finding.effect, finding.remedies
    assert told == ("keyless", "pay had no key", "pay", ["Send a key."])


@pytest.mark.parametrize("kind", KINDS)
def test_a_trial_with_no_fault_and_an_odd_ending_is_drawn(kind):
    assert Chapter(summary_by(kind, [raced().start().look(None)])).samples[0]["events"]
