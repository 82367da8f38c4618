import dataclasses
import re
import sys

import numpy as np
import pytest

from resumebench.analysis.kinds.load.figures import sections
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.runner import Settings, Watcher, record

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
    assert len(list(sections(stalled["typed"]))) == 4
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
    assert cell["outcomes"] == {"once": 1}
    assert cell["verdict"] != "held" and "went unanswered" in cell["evidence"]
    assert any("unanswered" in text for text in summary["warnings"])


def test_an_order_that_waits_for_its_approver_takes_no_place_and_no_time(measure, toy):
    load = {"rate_per_s": 40, "duration_s": 0.5, "shape": "ramp", "think_ms": 1000, "in_flight": 1}
    summary = measure(**PATIENT, subject=toy("none"), **load)
    (cell,), (trial,) = summary["cells"], summary["run"].history
    assert (cell["verdict"], cell["orders"]) == ("held", 12)
    dues, answers = (np.array(trial.measures[name]) for name in ("due_us", "answered_us"))
    thoughts = np.array(trial.measures["thought_us"])
    assert min(thoughts) > 900_000 and min(answers - dues - thoughts) > 0
    assert max(answers) < sum(thoughts)  # as it would be, had they taken turns
    assert cell["p50_ms"] == pytest.approx(np.median(answers - dues - thoughts) / 1000)


@pytest.mark.slow
def test_a_search_ends_below_the_capacity_and_counts_the_repeats_of_all_its_loads(measure, toy):
    slow = {"node_ms": 50, "in_flight": 1, "duplicate_share": 1}  # 20 orders a second at most
    load = {"search": True, "rate_per_s": 32, "duration_s": 0.5}
    summary = measure(**PATIENT, subject=toy("unguarded"), **slow, **load)
    (cell,), (trial,) = summary["cells"], summary["run"].history
    loads = trial.measures["loads"]
    assert [load["rate_per_s"] for load in loads[:3]] == [32, 32, 16]
    assert loads[0]["due_us"] != loads[1]["due_us"]
    assert (cell["knee_per_s"] or 0) < 25
    assert cell["sent_twice"] == sum(len(load["stage"]) for load in loads) == len(trial.runs) - 4
    assert (cell["verdict"], cell["duplicated_runs"]) == (
        ("violated", cell["sent_twice"] - cell["refusals"])
    )


def test_the_live_view_counts_repeats_and_kills_while_the_load_goes_on(tmp_path, toy):
    seen, watcher = [], Watcher()
    watcher.live = lambda lines: seen.append("; ".join(lines))
    load = {"rate_per_s": 5, "duration_s": 3, "duplicate_share": 1, "node_ms": 200, "kills": 1}
    scenario = parse_scenario({**PATIENT, "subject": toy("unguarded"), **load}, "test", "test")
    record(scenario, Settings(tmp_path), watcher)
    *during, after = seen
    assert any(re.search(r": [1-9]\d*/s offered, \d+/s answered, p99", at) for at in during)
    assert re.search(r"\d+ errors?, [1-9]\d* repeats?, 1 kill$", during[-1])
    repeats = int(re.search(r"(\d+) repeat", after)[1])
    assert repeats <= summarize(read_run(tmp_path)).cells[0].duplicated_runs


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
    summary = measure(**PATIENT, **arm, **load, kills=1, lease_s=2, max_unanswered_share=1)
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
        ({"shape": "wave"}, "ramp"),
        ({"max_p99_ms": 0}, "max_p99_ms"),
        ({"max_unanswered_share": 5}, "max_unanswered_share"),
        ({"locustfile": "absent.py"}, "no Python file absent.py"),
        ({"search": True, "min_achieved_share": 0, "max_unanswered_share": 1}, "a threshold"),
        ({"rate_per_s": 0}, "rate_per_s"),
    ],
)
def test_a_load_past_the_limits_is_refused(keys, message):
    with pytest.raises(BadInput, match=message):
        parse_scenario({"kind": "load", **keys}, "test", "test")
