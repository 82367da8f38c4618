"""The rules of the paper's own protocols, and of its claims, on small histories that can fail."""

import csv
import itertools
from pathlib import Path

import pytest

from resumebench.analysis.history import Call, Due, Emission, Mark, State, TrialHistory
from resumebench.analysis.kinds.conformance.probes import PROBES
from resumebench.analysis.paper.claims import conformance
from resumebench.analysis.paper.claims.models import ModelCheck
from resumebench.analysis.paper.folder import assess_all
from resumebench.analysis.run import Manifest, Run, read_published
from resumebench.analysis.summary import summarize

PAPER = Path(__file__).parents[2] / "scenarios" / "paper"
PUBLISHED = read_published(PAPER)


def call(number, method, status="ok", **more):
    where = {"worker": f"w{number}", "host": "h", "run": "r", "began_ns": number, "ended_ns": 100}
    return Call(id=number, method=method, status=status, **{**where, **more})


def paid(by, answer=True):
    return Emission(run="r", step="pay", answer=answer, worker="w", host="h", call=by, at_ns=50)


def trial(calls, emissions=(), answers=(True,), **more):
    dues = [Due(run="r", step="pay", answers=answers)]
    keys = {"cell": 0, "rep": 0, "runs": ["r"], "dues": dues, **more}
    return TrialHistory(calls=calls, emissions=emissions, **keys)


def forks(used, status="ok"):
    calls = [call(n, "answer_checkpoint", status, args={"answer": a}) for n, a in enumerate("ab")]
    return trial(calls, [paid(number, answer) for number, answer in enumerate(used)])


@pytest.mark.parametrize(
    ("probe", "history", "outcome"),
    [
        ("fork-same-checkpoint", forks("ab"), "once"),
        ("fork-same-checkpoint", forks("aa"), "wrong_answer"),
        ("fork-same-checkpoint", forks("a"), "lost"),
        ("unserialisable-state", trial([call(0, "serialise", "failed")]), "once"),
        ("unserialisable-state", trial([call(0, "serialise")]), "property_violated"),
        ("tampered-state", trial([call(0, "resume", "failed")]), "once"),
        ("tampered-state", trial([call(0, "resume")]), "property_violated"),
        ("tampered-state", trial([call(0, "resume", "failed")], [paid(0)]), "property_violated"),
    ],
)
def test_a_probes_rule(probe, history, outcome):
    assert PROBES[probe].judge(history)[0].outcome == outcome


def test_forks_that_are_turned_away_show_nothing():
    assert not PROBES["fork-same-checkpoint"].needs.found(forks("a", "refused"))


@pytest.mark.parametrize(("second", "shown"), [("put 1", True), ("put_writes s1", False)])
def test_write_orders_counts_only_with_both_orders(second, shown):
    witness = call(2, "inspect", role="witness", state=State(status="running", done=["s1"]))
    firsts = enumerate(["put_writes s1", second])
    marks = [Mark(name=f"after {name}", worker="w", call=n, at_ns=n) for n, name in firsts]
    history = trial([call(0, "start"), call(1, "start"), witness], marks=marks)
    assert PROBES["write-orders"].needs.found(history) == shown


def results(experiment, result):
    assessed, _ = assess_all(PUBLISHED, {experiment: result}, {})
    return [claim.result for claim in assessed if claim.experiment == experiment]


def two_racers(gate, answers, emissions, loser="ok"):
    end = call(2, "inspect", state=State(status="finished", answers={"pay": True}))
    racers = [call(0, "resume", role="racer"), call(1, "resume", loser, role="racer"), end]
    history = trial(racers, [paid(*fired) for fired in enumerate(emissions)], (True, False))
    keys = {"subject": "langgraph", "backend": "sqlite", "racers": 2, "jitter_ms": 0, "node_ms": 0}
    cell = {**keys, "gate": gate, "answers": answers}
    manifest = Manifest(name="t", kind="race", reps=1, seed=0, scenario={}, cells=[cell])
    found = set(results("two-racers", summarize(Run(manifest, (history,)))))
    return (found - {"not run"}).pop()


def test_the_claims_about_two_racers_can_differ():
    assert two_racers("none", "conflicting", [True, False]) == "reproduced"
    assert two_racers("none", "conflicting", [True, True]) == "differs"
    assert two_racers("claim-on-read", "same", [True], "refused") == "reproduced"
    assert two_racers("claim-on-read", "same", [True, True], "refused") == "differs"
    assert two_racers("claim-on-write", "same", [True, True], "refused") == "reproduced"
    assert two_racers("claim-on-write", "same", [True, True]) == "differs"  # no claim was taken


def test_a_further_model_must_break_no_more_and_no_less():
    checks = [
        {"title": row["fault"], "violated": row["breaks"].split(), "distinct_states": 1}
        for row in PUBLISHED["companions"]
    ]
    checks[0]["violated"].pop()
    checks[1]["violated"].append("EO")
    found = results("companions", ModelCheck(bounds={}, checks=checks))
    assert found == ["differs", "differs", "reproduced", "reproduced"]


def test_the_rule_for_pairs_gives_table_7_from_table_5():
    profiles = {}
    for row in PUBLISHED["conformance"]:
        if row["where"].startswith("Table 5"):
            profile = profiles.setdefault(row["subject"].removesuffix("-checkpoint"), {})
            way = "documented" if row["label"] == "documented" else row["verdict"]
            profile.setdefault(row["property"][:2], set()).add(way)
    pairs = [
        conformance.differences(*pair) for pair in itertools.combinations(profiles.values(), 2)
    ]
    assert (sum(map(any, pairs)), sum(bool(shared) for shared, _ in pairs)) == (10, 9)
    assert conformance.differences({"EO": {"held"}}, {"EO": {"held"}, "CV": {"held"}}) == ([], [])


def test_every_further_result_has_a_claim_and_none_passes_unrun():
    claims, explanations = assess_all(PUBLISHED, {}, {})
    cited = {(claim.published, claim.where) for claim in claims}
    with (PAPER / "published" / "further.csv").open() as table:
        assert {(row["published"], row["where"]) for row in csv.DictReader(table)} <= cited
    assert {claim.result for claim in [*claims, *explanations]} == {"not run"}
