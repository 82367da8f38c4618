"""Comparisons between gates are like for like, and a figure says what it is made of."""

from dataclasses import replace
from pathlib import Path

import pytest

from resumebench.analysis.measures import Load, Overhead, Timed
from resumebench.analysis.report.chapter import sections_of
from resumebench.analysis.run import read_run
from resumebench.analysis.stats.latency import ratio_of_sums
from resumebench.analysis.summary import summarize

RELEASED = Path(__file__).with_name("released")
REFERENCE = Path(__file__).parents[2] / "results" / "reference"


def section(summary, name):
    return next(part for part in sections_of(summary) if part.name == name)


@pytest.fixture(scope="module")
def crashes():
    return summarize(read_run(REFERENCE / "crashes"))


def keeping(summary, keep):
    """The summary of the same run with the trials of only some cells."""
    kept = [trial for cell in summary.cells if keep(cell) for trial in cell.recorded]
    return summarize(replace(summary.run, history=tuple(kept)))


def test_a_ratio_of_sums_is_paired():
    """Trials that differ tenfold leave no doubt if each pair has the same ratio."""
    ratio, interval = ratio_of_sums([1, 10, 100], [2, 20, 200])
    assert (ratio, *interval) == pytest.approx((0.5, 0.5, 0.5))
    ratio, (low, high) = ratio_of_sums([10, 10, 10], [10, 20, 30])
    assert low < 0.4 < ratio == 0.5 < 0.6 < high
    assert ratio_of_sums([1], [2]) == (0.5, None)


def test_a_gate_that_lowers_the_median_and_slows_the_wave_is_reported_as_slower():
    run = read_run(REFERENCE / "gate-cost")
    keys = run.manifest.keys_of
    trial = next(t for t in run.history if keys(t.cell)["gate"] == "resumegate")
    arm, stock = (
        Timed(park_us=[wave], resume_us=[wave], failed_resumes=0)
        for wave in ([1000, 1000, 1000, 8000], [4000] * 4)
    )
    trials = [trial.model_copy(update={"rep": rep}, deep=True) for rep in range(2)]
    for each in trials:
        each.measures.update(Overhead(arm=arm, stock=stock, counts=[]).as_json())
    summary = summarize(replace(run, history=tuple(trials)))
    [cell] = summary.measured
    assert (cell.p50.ratio, cell.mean_ms, cell.stock_mean_ms) == (0.25, 2.75, 4)
    assert (cell.resumes_per_s, cell.stock_resumes_per_s, cell.throughput_ratio) == (500, 1000, 0.5)
    assert (
        "throughput behind resumegate is 0.50 (0.50–0.50) times stock's 1,000" in summary.conclusion
    )


def test_gates_are_compared_on_the_same_kills_and_the_repeated_effect_is_named(crashes):
    places = {}
    for cell in crashes.shared_kills():
        places.setdefault(cell.gate, set()).add((cell.backend, cell.point, cell.order))
    assert len(places) == 4 and all(met == places["none"] for met in places.values())
    assert next(crashes.sentences()) == (
        "Without a gate, 8 of 46 shared kills repeated an effect (s1 in 4, pay in 4)."
    )
    assert len(section(crashes, "shared-kills").table.rows) == 8  # four gates on two stores


def test_kills_at_unequal_durability_are_not_compared(crashes):
    cells = [replace(c, keys={**c.keys, "durability": "default"}) for c in crashes.measured]
    for cell in cells:
        cell.add_figures()
    unequal = type(crashes)(crashes.run, cells)
    assert not unequal.shared_kills() and "not compared like for like" in unequal.conclusion
    rivals = type(crashes)(crashes.run, [c for c in cells if c.gate in ("none", "remit")])
    assert rivals.shared_kills() and "like for like" not in rivals.conclusion


def test_harm_outside_the_shared_kills_stays_the_headline(crashes):
    shared = crashes.shared_kills()
    summary = keeping(crashes, lambda cell: not (cell in shared and cell.violating))
    assert summary.shared_kills()
    assert "kills in all repeated an effect" in next(summary.sentences())


@pytest.mark.parametrize(
    ("folder", "name"), [("dose-response", "dose-response"), ("window", "window")]
)
def test_a_fitted_curve_says_so_in_the_figure_itself(folder, name):
    figure = section(summarize(read_run(REFERENCE / folder)), name).figure
    assert any(trace.showlegend and "fitted" in trace.name for trace in figure.data)


def test_latency_over_time_shows_a_slow_order_of_a_later_trial():
    run = read_run(RELEASED / "load")
    first = run.history[0]
    later = first.model_copy(update={"rep": 1}, deep=True)
    load = Load.of(later)
    later.measures["answered_us"] = [load.due_us[0] + 77_000_000, *load.answered_us[1:]]
    summary = summarize(replace(run, history=(first, later)))
    figure = section(summary, "latency-over-time").figure
    assert max(max(trace.y) for trace in figure.data) == 77_000
