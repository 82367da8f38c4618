"""Shapes, thresholds and the search for the knee, on loads whose answers are known."""

import dataclasses
import math
import random
from pathlib import Path

import numpy as np
import pytest

from resumebench.analysis.kinds.load.figures import sections
from resumebench.analysis.kinds.load.knee import Knee, bracket, next_rate
from resumebench.analysis.kinds.load.shapes import Shape
from resumebench.analysis.run import read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.run.exit_status import exit_status
from resumebench.orchestrator.run.runner import Result

RUN = read_run(Path(__file__).with_name("released") / "load")
SOUND = next(trial for trial in RUN.history if trial.cell == 3)


def served(rate, capacity=math.inf, takes_ms=5, dropped=0, **more):
    """A load of 2 s, with 2 s of grace, on one queue of that capacity."""
    count, free_us, answers = round(2 * rate), 0, []
    dues = [int(n * 1e6 / rate) for n in range(count)]
    for n, due_us in enumerate(dues):
        free_us = max(free_us, due_us) + 1e6 / capacity
        over_us = int(free_us + 1000 * takes_ms)
        answers.append(None if n < dropped or over_us > 4e6 else over_us)
    times = {"late_us": [0] * count, "approval_us": [1] * count, "service_us": [1] * count}
    own = {"due_us": dues, "answered_us": answers, "rate_per_s": rate, "stage": ["answered"]}
    return SOUND.measures | times | own | more


def judged(*measures, **keys):
    cells = [RUN.manifest.cells[3] | {"duration_s": 2, "grace_s": 2} | keys]
    manifest = RUN.manifest.model_copy(update={"cells": cells, "reps": len(measures)})
    history = tuple(
        SOUND.model_copy(update={"cell": 0, "rep": rep, "measures": one})
        for rep, one in enumerate(measures)
    )
    return summarize(dataclasses.replace(RUN, manifest=manifest, history=history))


def status(summary):
    return exit_status(Result(Path(), summary), strict=True)


def test_a_service_that_leaves_152_of_160_orders_unanswered_fails():
    summary = judged(served(80, dropped=152))
    (cell,) = summary.cells
    assert (cell.verdict, status(summary), cell.kept_up) == ("violated", 1, False)
    assert "152 of 160 orders went unanswered" in cell.evidence
    assert cell.evidence in summary.conclusion


@pytest.mark.parametrize(
    ("load", "keys", "missed"),
    [
        (served(50, dropped=1), {}, None),
        (served(50, dropped=2), {}, "max_unanswered_share"),
        (served(50, dropped=100, stage=["sent"]), {}, "max_unanswered_share"),
        (served(50, dropped=2), {"max_unanswered_share": 0.02}, None),
        (served(50, takes_ms=99), {"max_p99_ms": 100}, None),
        (served(50, takes_ms=101), {"max_p99_ms": 100}, "max_p99_ms"),
        # An order that was never answered is not known to be within any time.
        (served(50, dropped=5), {"max_p99_ms": 9000, "max_unanswered_share": 1}, "max_p99_ms"),
        (served(50, capacity=40), {}, None),
        (served(50, capacity=40), {"min_achieved_share": 0.9}, "min_achieved_share"),
        (served(50, takes_ms=1500), {"min_achieved_share": 1}, None),
        (served(50, takes_ms=1010, thought_us=[10**6] * 100), {"max_p99_ms": 11}, None),
    ],
)
def test_each_threshold(load, keys, missed):
    (cell,) = judged(load, **keys).cells
    assert cell.verdict == ("violated" if missed else "held")
    assert [missed in text for text in cell.missed_thresholds] == [True] * bool(missed)


def test_a_load_with_no_answer_at_all_is_drawn():
    rates, *_ = sections(judged(served(50, dropped=100, stage=["sent"])))
    assert {trace.name: max(trace.y) for trace in rates.figure.data} == {
        "offered": pytest.approx(50, abs=2.5),  # an order on the edge of a slice
        "answered": 0,
    }


@pytest.mark.parametrize(
    ("limit", "why"),
    [
        ({"generators": [{"host": "local", "cpu_share": 0.99}]}, "generator was the bottleneck"),
        ({"queued": 90, "service_us": [2_000_000] * 100}, "in_flight"),
    ],
)
def test_a_miss_that_the_generator_may_have_caused_is_inconclusive(limit, why):
    summary = judged(served(50, dropped=50, **limit))
    assert (summary.cells[0].verdict, status(summary)) == ("inconclusive", 3)
    assert why in summary.cells[0].evidence


@pytest.mark.parametrize(
    ("name", "by_fifth"),
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("ramp", [0.28, 0.44, 0.6, 0.76, 0.92]),
        ("step", [0.2, 0.4, 0.6, 0.8, 1]),
        ("spike", [0.2, 0.2, 1, 0.2, 0.2]),
    ],
)
def test_orders_fall_due_as_the_shape_says(name, by_fifth):
    shape = Shape(name, 0.2, 5)
    instants = shape.instants((np.arange(10_000) + 0.5) / 10_000)
    levels = np.histogram(instants, 5, (0, 1))[0] / 2000 * shape.mean_level()
    assert levels == pytest.approx(by_fifth, abs=0.001)


def search(meets, rate=20):
    tried = []
    while rate:
        tried.append((rate, meets(rate)))
        rate = next_rate(tried)
    return tried


@pytest.mark.parametrize("capacity", [3, 19.9, 20, 137, 9000])
def test_a_search_closes_in_on_the_capacity_from_either_side(capacity):
    met, misses = bracket(search(lambda rate: rate <= capacity))
    assert met <= capacity < misses[0] <= 1.05 * met


def test_one_hiccup_does_not_end_a_search():
    hiccups = [40]
    met, _ = bracket(search(lambda r: not (r in hiccups and hiccups.pop()) and r <= 137))
    assert met > 130


@pytest.mark.parametrize("noise", [0, 0.03, 0.15])
def test_the_interval_holds_the_true_knee_95_times_in_100(noise):
    chance, held = random.Random(1), 0
    for _ in range(400):
        knee = chance.uniform(30, 500)
        tried = [search(lambda r, k=knee: r < k * chance.lognormvariate(0, noise)) for _ in "123"]
        ends = list(map(bracket, tried))
        low, high = Knee.between([met for met, _ in ends], [up[0] for _, up in ends]).per_s_ci
        held += low <= knee <= high
    assert held >= 380


def test_a_search_overloads_and_holds_and_reports_its_knee():
    rates = [20, 40, 80, 80, 57, 48, 52, 54]
    trials = [{"loads": [served(rate, capacity) for rate in rates]} for capacity in (50, 51, 52)]
    summary = judged(*trials, search=True, min_achieved_share=0.95)
    (cell,) = summary.as_json()["cells"]
    assert (cell["verdict"], status(summary)) == ("held", 0)
    assert cell["knee_per_s_ci"][0] < 51 < cell["knee_per_s"] < 55 < cell["knee_per_s_ci"][1]
    assert len(next(sections(summary)).figure.data) == 2


def test_a_search_that_finds_no_rate_does_not_pass():
    loads = [served(rate, dropped=1) for rate in (20, 20, 10, 5)]
    summary = judged({"loads": loads}, {"loads": [served(500)]}, search=True)
    assert "no rate: even at 5 orders a second, 1 of 10 orders" in summary.conclusion
    assert (status(summary), summary.cells[0].knee.per_s) == (3, None)


def test_a_search_that_the_generator_ended_gives_a_lower_bound():
    busy = served(40, dropped=9, generators=[{"host": "local", "cpu_share": 0.99}])
    summary = judged({"loads": [served(20), busy]}, search=True)
    assert str(summary.cells[0].knee) == "≥20"
    assert any("the knee may be higher" in text for text in summary.warnings)
