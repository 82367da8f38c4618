"""A slice of the seeds, and proof that the judge notices a gate that is broken."""

from dataclasses import replace

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver

import resumegate
from generated.draw import draw
from generated.faults import WEIGHTS
from generated.shapes import (
    Call,
    Case,
    Effect,
    Fault,
    Flaky,
    Graph,
    Node,
    Question,
    Stage,
    Tasks,
    features,
)
from generated.shrink import shrink
from generated.trial import beside_stock, under_faults

SEEDS = {"sqlite": range(90), "postgres": range(90, 115)}
REPLAY = "python benchmarks/generated_workflows.py --shrink --replay SEED"


@pytest.fixture(params=SEEDS)
def store(request):
    """The seeds for a database, and its address."""
    if request.param == "sqlite":
        return SEEDS["sqlite"], None
    schema = request.function.__name__
    dsn = f"{request.getfixturevalue('gate_postgres')} options=-csearch_path={schema}"
    with psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute(f"CREATE SCHEMA {schema}")
        PostgresSaver(conn).setup()
    return SEEDS["postgres"], dsn


def test_the_guarantee_holds_under_faults(store):
    seeds, dsn = store
    verdicts = {seed: under_faults(draw(seed), dsn) for seed in seeds}
    assert {seed: v.findings for seed, v in verdicts.items() if v.findings} == {}, REPLAY
    struck = sum(len(verdict.struck) for verdict in verdicts.values())
    assert struck > sum(len(draw(seed).faults) for seed in seeds) / 2


def test_without_faults_it_behaves_like_stock(store):
    seeds, dsn = store
    findings = {seed: beside_stock(draw(seed), dsn).findings for seed in seeds[::5]}
    assert {seed: found for seed, found in findings.items() if found} == {}, REPLAY


def test_the_slice_has_every_feature_and_fault():
    def features_of(seeds):
        return set().union(*(features(draw(seed)) for seed in seeds))

    assert features_of(SEEDS["sqlite"]) == features_of(range(400))
    cases = [draw(seed) for seeds in SEEDS.values() for seed in seeds]
    assert {fault.kind for case in cases for fault in case.faults} == set(WEIGHTS)


def payment(*faults):
    steps = Question("q1", bound=True), Effect("x2", "once"), Question("q3", bound=True)
    root = Graph("g4", (Stage(((Node("n5", steps, safe=True),),)),))
    return Case(0, root, tuple(map(Fault, faults)))


def kinds(verdict):
    return {finding.kind for finding in verdict.findings}


def test_a_sound_gate_passes_the_small_case():
    verdict = under_faults(payment("kill after effect"))
    assert verdict.struck == ["kill after effect"] and not verdict.findings
    assert [entry.applied for entry in verdict.entries if entry.what == "call"] == [True]


def test_a_once_that_remembers_nothing_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(resumegate, "once", lambda name, call, **options: call("key"))
    case = payment("prune", "late answer")
    assert "repeat" in kinds(under_faults(case))
    small = shrink(case, lambda smaller: "repeat" in kinds(under_faults(smaller)))
    assert not small.faults and small.root.nodes[0].steps == (Effect("x2", "once"), Question("q3"))


def test_a_stop_that_is_not_listed_is_found(monkeypatch):
    monkeypatch.setattr(resumegate.Gated, "stalled", lambda self: {})
    assert kinds(under_faults(payment("kill after effect"))) == {"unseen stop", "unseen doubt"}


def test_an_answer_that_reaches_another_question_is_found(monkeypatch):
    ask = resumegate.ask
    monkeypatch.setattr(resumegate, "ask", lambda site, **options: ask("r1/q3", **options))
    assert {"misrouted", "unapproved"} <= kinds(under_faults(payment()))
    assert kinds(beside_stock(payment())) == {"differs"}


def test_a_run_that_cannot_be_brought_to_its_end_is_found(monkeypatch):
    monkeypatch.setattr(resumegate.Gated, "resolve", lambda *args, **options: None)
    assert "stuck" in kinds(under_faults(payment("lost reply")))


def line(*nodes):
    return Graph("g1", tuple(Stage(((node,),)) for node in nodes))


def test_a_reply_that_is_lost_beside_a_question_leaves_a_doubt():
    tasks = Node("t2", (Question("q3"),)), Node("t4", (Effect("x5", "bare"),))
    verdict = under_faults(Case(0, line(Node("n6", (Tasks(tasks),))), (Fault("lost reply"),)))
    assert verdict.struck and not verdict.findings


def test_a_breakpoint_can_be_passed_after_a_finished_node_was_renamed():
    workflow = line(Node("n2"), Node("n3", pause="before"))
    renamed = set()
    for seed in range(8):
        verdict = under_faults(Case(seed, workflow, (Fault("deploy: rename"),)))
        assert not verdict.findings
        renamed.add(next(e.release["renamed"] for e in verdict.entries if e.what == "deploy"))
    assert renamed == {"n2", "n3"}


def test_a_subgraph_that_is_cancelled_in_a_write_does_not_end_the_run():
    failing = Node("n2", (Effect("x3", "once"), Effect("x4", "once"), Flaky("f5")))
    busy = Node("n6", graph=replace(line(*(Node(f"n{at}") for at in range(10, 20))), name="g7"))
    both = Graph("g8", (Stage(((failing,), (busy,))),))
    verdict = under_faults(Case(0, line(Node("n9", graph=both, retry="transient")), is_async=True))
    assert not verdict.findings
    assert not [entry for entry in verdict.entries if entry.what == "raised"]


def test_a_breakpoint_stays_passed_in_a_subgraph_that_outlives_an_edit():
    inner = replace(line(Node("n2", (Question("q3"),), pause="before")), name="g4", saver="own")
    verdict = under_faults(Case(0, line(Node("n5", graph=inner)), (Fault("edit", after=1),)))
    assert verdict.struck and not verdict.findings


def test_a_breakpoint_is_shown_again_in_a_called_subgraph_that_outlives_an_edit():
    inner = replace(line(Node("n2", pause="before")), name="g3", saver="own")
    verdict = under_faults(Case(0, line(Node("n4", (Call(inner),))), (Fault("edit"),)))
    assert verdict.struck and not verdict.findings


def test_a_subgraph_that_counts_its_steps_on_keeps_its_call_after_an_edit():
    paying = Node("n2", (Effect("x3", "once"),)), Node("n4", (Question("q5"),))
    inner = replace(line(*paying), name="g6", saver="own")
    outer = replace(line(Node("n7", graph=inner)), name="g8")
    verdict = under_faults(Case(0, line(Node("n9", graph=outer)), (Fault("edit"),)))
    assert verdict.struck and not verdict.findings


def test_a_task_keeps_its_call_after_an_edit():
    paying = Node("t3", (Effect("x4", "once"), Question("q5")))
    verdict = under_faults(Case(0, line(Node("n2", (Tasks((paying,)),))), (Fault("edit"),)))
    assert verdict.struck and not verdict.findings


def test_a_rename_does_not_lose_a_join_that_is_half_reached():
    branches = (Node("n2", (Question("q3"),)), Node("n4")), (Node("n5"),)
    workflow = Graph("g1", (Stage(branches, barrier=True),))
    renamed = set()
    for seed in range(8):
        verdict = under_faults(Case(seed, workflow, (Fault("deploy: rename"),)))
        assert not verdict.findings
        renamed.add(next(e.release["renamed"] for e in verdict.entries if e.what == "deploy"))
    assert renamed - {"n2"}
