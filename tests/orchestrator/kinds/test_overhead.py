import sqlite3
import sys
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resumebench.analysis.kinds.overhead import sections
from resumebench.analysis.stats import latency
from resumebench.scenarios.cost import statements, stopwatch, tables
from resumebench.scenarios.subjects.interface import State, Unsupported

# A busy machine stretches a sleep, so the subject notes how long each one really was.
NOTES_ITS_SLEEPS = """
def open(setup, probe):
    work = probe.work

    def noted(run):
        began = time.perf_counter()
        work(run)
        if probe.node_ms(run):
            slept_ms.append(1000 * (time.perf_counter() - began))

    slept_ms, toy = [], Toy(setup, probe)
    probe.work, flush = noted, probe.flush
    probe.flush = lambda: (flush(), slept_ms and Path(NOTES).write_text(json.dumps(slept_ms)))
    return toy
"""


def test_an_injected_delay_of_2_ms_is_measured_as_about_2_ms(measure, toy, tmp_path):
    subject, notes = tmp_path / "sleeper.py", tmp_path / "slept.json"
    subject.write_text(Path(toy("none")).read_text() + f"NOTES = {str(notes)!r}" + NOTES_ITS_SLEEPS)
    summary = measure(kind="overhead", subject=str(subject), delay_ms=[0, 2], reps=4, runs=15)
    control, delayed = summary["cells"]
    slept_ms = median(map(float, notes.read_text().strip("[]").split(",")))
    assert slept_ms >= 2
    assert delayed["added_p50_ms"] == pytest.approx(slept_ms, abs=0.7)
    assert control["added_p50_ms"] == pytest.approx(0, abs=0.7)
    assert (control["p50_ratio"], control["samples"]) == (1, 60)
    assert control["noise_ratio_ci"][0] < control["noise_ratio"] < control["noise_ratio_ci"][1]
    assert delayed["p50_ratio"] > 1
    assert control["statements_per_resume"] is None  # it keeps no database


def test_the_gates_are_timed_counted_and_refused_on_a_filled_store(measure, backend):
    gates = ["none", "remit", "resumegate"]
    sizes = {"reps": 2, "runs": 3, "concurrency": 2, "stored_runs": 50}
    summary = measure(kind="overhead", backend=backend, gate=gates, **sizes)
    stock, remit, ours = summary["cells"]
    for cell in summary["cells"]:
        assert (cell["verdict"], cell["samples"], cell["failed_resumes"]) == ("held", 8, 0)
        assert 0 < cell["p50_ms"] <= cell["p95_ms"] <= cell["p99_ms"]
        assert cell["p50_ratio_ci"][0] <= cell["p50_ratio"] <= cell["p50_ratio_ci"][1]
    # Stock stores the answered task's writes and then a checkpoint; remit adds one claim.
    assert (stock["commits_per_resume"], remit["commits_per_resume"]) == (2, 3)
    assert remit["statements_per_resume"] == stock["statements_per_resume"] + 1
    assert ours["statements_per_resume"] >= ours["commits_per_resume"] >= 2
    assert ours["round_trips_per_resume"] == (3 if backend == "postgres" else None)
    assert stock["refusal_p50_ms"] is None
    assert remit["refusal_p50_ms"] > 0 < ours["refusal_p50_ms"]
    assert len(sections(summary["typed"])) == 3


def test_a_subject_that_is_fast_because_it_skips_the_effect_is_violated(measure, toy):
    summary = measure(kind="overhead", subject=toy("skips"), reps=1, runs=2)
    assert summary["cells"][0]["outcomes"] == {"lost": 1}
    assert summary["cells"][0]["p50_ms_ci"] is None
    assert summary["finding"].startswith("Resuming went wrong in 1 of 1 cell: ")


def test_the_ledger_hears_of_a_timed_emission_only_after_the_call(monkeypatch):
    events = []

    def open_subject(setup, probe):
        def start(run):
            probe.emit(run, "s1")
            events.append("returned")
            return State("parked", ["q"])

        return SimpleNamespace(start=start)

    monkeypatch.setitem(sys.modules, "held", SimpleNamespace(open=open_subject))
    probe = SimpleNamespace(
        emit=lambda run, step: events.append(step), point=None, tracing=None, work=None
    )
    setup = SimpleNamespace(options={"subject_module": "held"}, gate_source="")
    watch = stopwatch.open(setup, probe)
    assert watch.time_starts(["a", "b"])["questions"] == ["q", "q"]
    watch.start("untimed")
    assert events == ["returned", "returned", "s1", "s1", "s1", "returned"]


def test_sqlite_commits_are_the_transactions_that_wrote(monkeypatch):
    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "connect", module.connect)
    counter = statements.SqliteCounter()
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.execute("CREATE TABLE t (n)")
    script = """INSERT INTO t VALUES (1); SELECT * FROM t;
        BEGIN; INSERT INTO t VALUES (2); update t SET n = 3; COMMIT;
        BEGIN; SELECT * FROM t; COMMIT;
        BEGIN; DELETE FROM t; ROLLBACK"""
    counts = counter.count(lambda: [connection.execute(line) for line in script.split(";")])
    assert counts == {"statements": 6, "commits": 2}


def test_a_run_is_copied_in_every_table_that_names_it(tmp_path):
    setup = SimpleNamespace(backend="sqlite", address=tmp_path / "store")
    sqlite3.connect(setup.address).executescript(
        """CREATE TABLE "a ""log" (id INTEGER PRIMARY KEY, run TEXT, note BLOB);
        CREATE TABLE version (n); INSERT INTO version VALUES (1);
        INSERT INTO "a ""log" (run, note) VALUES ('o''x', x'0102'), ('o''x', NULL), ('y', NULL);
        CREATE TABLE tickets (run TEXT, ticket TEXT UNIQUE);
        INSERT INTO tickets VALUES ('y', 't')"""
    )
    assert tables.copy_run(setup, "o'x", 10).startswith("o'x~")
    weight = tables.weigh(setup)
    assert weight["rows"] == {'a "log': 23, "version": 1, "tickets": 1}
    assert weight["bytes"]["tickets"] == 2
    for run, why in (("y", "UNIQUE"), ("absent", "no table")):
        with pytest.raises(Unsupported, match=why):
            tables.copy_run(setup, run, 2)


def test_intervals_cover_the_truth_when_whole_trials_drift():
    chance, covered = np.random.default_rng(1), 0
    for _ in range(30):
        trials = [chance.lognormal(chance.normal(0, 0.3), 0.02, 30) for _ in range(5)]
        low, high = latency.percentile_interval(trials, 50)
        covered += low < 1 < high
    assert covered >= 26  # samples taken as independent would cover it about one time in five


@pytest.mark.parametrize(("rank", "fewest"), [(99, 250), (95, 50)])
def test_a_high_percentile_has_an_interval_only_where_it_covers_the_truth(rank, fewest):
    chance, truth, covered = np.random.default_rng(1), -np.log(1 - rank / 100), 0
    for _ in range(40):
        trials = list(chance.exponential(size=(5, fewest // 5)))
        low, high = latency.percentile_interval(trials, rank)
        covered += low < truth < high
    assert covered >= 36
    fewer = [trial[1:] for trial in trials]
    assert latency.percentile_interval(fewer, rank) is None
    assert latency.percentile_interval(fewer, rank, fewer) is None


@settings(max_examples=10)
@given(st.lists(st.floats(0.1, 100), min_size=2, max_size=6), st.floats(0.5, 2))
def test_drift_that_falls_on_both_arms_leaves_the_ratio_alone(moods, factor):
    stock = [mood * np.linspace(1, 2, 5) for mood in moods]
    interval = latency.percentile_interval([factor * trial for trial in stock], 50, stock)
    assert interval == pytest.approx((factor, factor))
