import dataclasses
import sys

import pytest

from resumebench.analysis.kinds.load import sections
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import parse_scenario

# A trial ends when its last order does, so a long grace costs nothing on an idle machine.
PATIENT = {"kind": "load", "reps": 1, "grace_s": 60}


@pytest.fixture(scope="module")
def stalled(measure, toy):
    return measure(**PATIENT, subject=toy("none"), rate_per_s=50, duration_s=2, stall_ms=1000)


def test_a_stall_of_one_second_shows_in_p99(stalled):
    (cell,), (trial,) = stalled["cells"], stalled["run"].history
    assert (cell["verdict"], cell["orders"], cell["unanswered"]) == ("held", 100, 0)
    assert cell["p99_ms"] > 900
    assert not cell["p99_is_lower_bound"]
    # A closed loop would have sent one order into the stall. Here each that fell due waited.
    (stall,), measures = trial.faults, trial.measures
    began_us = (stall.at_ns - measures["start_ns"]) / 1000
    orders = zip(measures["due_us"], measures["answered_us"], strict=True)
    caught = [answered for due, answered in orders if 0 < due - began_us < 1e6]
    assert len(caught) > 20
    assert min(caught) > began_us + 1e6
    assert cell["service_p50_ms"] < cell["p99_ms"] / 2
    assert len(sections(stalled["typed"])) == 4
    assert "locust" not in sys.modules


def rejudged(summary, **measures):
    run = summary["run"]
    (trial,) = run.history
    changed = trial.model_copy(update={"measures": {**trial.measures, **measures}})
    return summarize(dataclasses.replace(run, history=(changed,))).as_json()


def test_a_late_or_busy_generator_is_reported(stalled):
    def warns(late_us, cpu_share):
        generators = [{"host": "local", "cpu_share": cpu_share}]
        summary = rejudged(stalled, late_us=[late_us] * 100, generators=generators)
        return any("generator was the bottleneck" in text for text in summary["warnings"])

    assert not warns(100, 0.1)
    assert warns(100, 0.95)
    assert warns(60_000_000, 0.1)
    assert warns(None, 0.1)


def test_past_capacity_the_load_ends_on_time_and_the_unanswered_count(measure, toy):
    slow = {"subject": toy("none"), "node_ms": 200, "in_flight": 2}  # ten orders a second at most
    summary = measure(kind="load", reps=1, rate_per_s=500, duration_s=2, grace_s=0.5, **slow)
    (cell,), (trial,) = summary["cells"], summary["run"].history
    # To work off the backlog would take 100 s, and to send an order after the end would show.
    assert 1000 - trial.measures["stage"].count("unsent") <= 2.5 * 10 + 4
    assert cell["orders"] == 1000
    assert cell["unanswered"] >= 973
    assert cell["achieved_per_s"] <= 10
    assert cell["p50_ms"] == pytest.approx(1500, rel=0.1)
    assert cell["p99_ms"] > 2400
    assert cell["p50_is_lower_bound"] and not cell["kept_up"]
    assert summary["cells"][0]["outcomes"] == {"once": 1}
    assert any("unanswered" in text for text in summary["warnings"])


def test_the_knee_is_the_last_rate_that_was_kept_up_with(stalled):
    run = stalled["run"]
    (keys,), (trial,) = run.manifest.cells, run.history

    def at(cell, wait_us):
        answers = [due_us + wait_us for due_us in trial.measures["due_us"]]
        measures = {**trial.measures, "answered_us": answers}
        return trial.model_copy(update={"cell": cell, "measures": measures})

    cells = [{**keys, "rate_per_s": rate} for rate in (10, 20, 40, 80)]
    history = tuple(map(at, range(4), (5000, 9000, 90_000, 900_000)))
    manifest = run.manifest.model_copy(update={"cells": cells})
    summary = summarize(dataclasses.replace(run, manifest=manifest, history=history)).as_json()
    assert [cell["knee"] for cell in summary["cells"]] == [False, True, False, False]


def test_the_ledger_counts_duplicates_and_losses(measure, toy):
    subjects = [toy(flaw) for flaw in ("none", "unguarded", "skips", "forgets")]
    load = {"rate_per_s": 20, "duration_s": 0.5, "duplicate_share": 0.5, "node_ms": 200}
    summary = measure(**PATIENT, subject=subjects, workers=3, **load)
    locked, unguarded, skips, forgets = summary["cells"]
    assert (locked["verdict"], locked["sent_twice"], locked["refusals"]) == ("held", 5, 5)
    assert unguarded["duplicated_runs"] == 5 - unguarded["refusals"] > 0
    assert skips["run_outcomes"] == {"lost": 16}  # the orders, and two a worker to warm it
    assert forgets["unanswered"] == 10
    assert forgets["verdict"] == "violated"


def test_killed_workers_are_replaced_and_the_gate_repeats_nothing(measure, postgres):
    arm = {"backend": "postgres", "gate": "resumegate", "saver": "async", "pool_size": 2}
    load = {"rate_per_s": 10, "duration_s": 2, "duplicate_share": 0.3, "node_ms": 300}
    summary = measure(**PATIENT, **arm, **load, kills=1, lease_s=2)
    (cell,), (trial,) = summary["cells"], summary["run"].history
    assert (cell["verdict"], cell["killed_workers"]) == ("held", 1)
    assert set(cell["run_outcomes"]) <= {"once", "in_doubt"}
    assert sum(cell["run_outcomes"].values()) == 20 + 4
    assert ("server 3", "listen") in {(call.worker, call.method) for call in trial.calls}


def test_locust_is_distributed_across_two_containers(measure, docker_hosts, postgres):
    load = {"backend": "postgres", "rate_per_s": 10, "duration_s": 1}
    summary = measure(settings={"hosts": docker_hosts}, **PATIENT, **load)
    (cell,), (trial,) = summary["cells"], summary["run"].history
    assert (cell["verdict"], cell["orders"], cell["unanswered"]) == ("held", 10, 0)
    assert cell["generator_hosts"] == ["docker-1", "docker-2"]
    orders = [trial.runs[-10:].index(e.run) for e in trial.emissions if e.run in trial.runs[-10:]]
    assert sorted(orders) == sorted([*range(10)] * 2)
    assert {emission.host for emission in trial.emissions} == {"docker-1", "docker-2"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rate_per_s": 10_000, "duration_s": 60}, "600,000 orders"),
        ({"stall_ms": 2000, "duration_s": 1}, "longer than duration_s"),
        ({"duplicate_share": 10}, "duplicate_share"),
        ({"rate_per_s": 0}, "rate_per_s"),
    ],
)
def test_a_load_past_the_limits_is_refused(keys, message):
    with pytest.raises(BadInput, match=message):
        parse_scenario({"kind": "load", **keys}, "test", "test")
