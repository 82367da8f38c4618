"""Times from unlike hardware are given apart, wherever they are shown."""

from pathlib import Path

import pytest

import resumebench
from resumebench.analysis.comparison import compare_folders
from resumebench.analysis.hardware import ran_on
from resumebench.analysis.history import Call, TrialHistory
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.run import HISTORY, MANIFEST, Machine, read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.cli.terminal import show_summary

GROWTH = Path(__file__).with_name("released") / "growth"
FAST, SLOW, OTHER = "Fast, 8 cores", "Slow, 2 cores", "Other, 4 cores"


@pytest.fixture
def swept(tmp_path):
    """A real run, repeated on each hardware with its times multiplied."""
    run = read_run(GROWTH)

    def write(name, slowness):
        (folder := tmp_path / name).mkdir()
        machines = {f"m{n}": Machine(hostname="n", hardware=h) for n, h in enumerate(slowness)}
        reps = run.manifest.reps
        manifest = run.manifest.model_copy(
            update={"machines": machines, "reps": reps * len(machines)}
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json())
        with (folder / HISTORY).open("w") as history:
            for n, times in enumerate(slowness.values()):
                for t in run.history:
                    steps = {"step_us": [times * 1000] * len(t.measures["step_us"])}
                    changes = {
                        "rep": t.rep + n * reps,
                        "machine": f"m{n}",
                        "measures": t.measures | steps,
                    }
                    history.write(t.model_copy(update=changes).model_dump_json() + "\n")
        return folder

    return write


def test_the_terminal_and_the_report_give_each_hardware_its_figures(swept, capsys):
    summary = summarize(read_run(folder := swept("run", {FAST: 1, SLOW: 9})))
    show_summary(summary, folder)
    shown = " ".join(capsys.readouterr().out.split())
    assert f"Hardware 1 is {FAST}. Hardware 2 is {SLOW}." in shown
    assert "Warning: Trials ran on 2 sorts of hardware" in shown
    table = Chapter(summary).sections[0].table
    rows = [dict(zip(table.headers, row, strict=True)) for row in table.rows]
    assert {(row["hardware"], row["step ms"]) for row in rows} == {("1", "1.00"), ("2", "9.00")}


def test_the_tables_name_the_hardware(swept):
    run = resumebench.load(swept("run", {FAST: 1, SLOW: 9}))
    assert set(run.cells.hardware) == {f"{FAST}; {SLOW}"}
    assert set(zip(run.trials.machine, run.trials.hardware, strict=True)) == {
        ("m0", FAST),
        ("m1", SLOW),
    }
    assert set(run.emissions.hardware) == {FAST, SLOW}
    apart = {name: set(part.cells.step_p50_ms) for name, part in run.by_hardware.items()}
    assert apart == {FAST: {1}, SLOW: {9}}
    assert "not run" not in repr(run.by_hardware[FAST])


def test_one_hardware_is_not_remarked_on(swept):
    run = resumebench.load(swept("run", {FAST: 1}))
    assert (run.by_hardware, "hardware" in run.cells, "of hardware" in repr(run)) == (
        {},
        False,
        False,
    )


@pytest.mark.parametrize(
    ("before", "after", "shifts"),
    [
        ({FAST: 1}, {FAST: 1, SLOW: 9}, {(FAST, "same")}),  # a slow machine is no regression
        ({FAST: 1, SLOW: 9}, {FAST: 2}, {(FAST, "worse")}),  # and hides none
        ({FAST: 1, SLOW: 9}, {SLOW: 9, FAST: 2}, {(FAST, "worse"), (SLOW, "same")}),
        ({FAST: 1, SLOW: 9}, {OTHER: 50}, {("", "unjudged")}),
        ({FAST: 1}, {SLOW: 9}, {("", "unjudged")}),
    ],
)
def test_compare_judges_times_on_the_same_hardware_only(swept, before, after, shifts):
    (found,) = compare_folders(swept("before", before), swept("after", after), 0.1)
    timed = [change for change in found.figures if change.figure == "step_p50_ms"]
    assert {(change.cell.partition(", on ")[2], change.shift) for change in timed} == shifts
    assert len(found.notes) == 1


def test_a_trial_has_the_hardware_of_the_hosts_that_it_used():
    hosts = [
        {"name": n, "processor": p, "cores": c} for n, p, c in [("a", "Fast", 8), ("b", "Slow", 2)]
    ]
    machines = {"m": Machine(hostname="m", hardware=f"{FAST} and {SLOW}")}
    manifest = read_run(GROWTH).manifest.model_copy(update={"hosts": hosts, "machines": machines})

    def on(names, machine):
        call = {"id": 0, "worker": "w", "method": "resume", "began_ns": 0, "ended_ns": 1}
        calls = [Call(**call, host=name, status="ok") for name in names]
        return ran_on(manifest, TrialHistory(cell=0, rep=0, calls=calls, machine=machine))

    for machine in ("m", ""):  # earlier releases recorded none
        assert [on(names, machine) for names in ("a", "b", "ab")] == [
            FAST,
            SLOW,
            f"{FAST} and {SLOW}",
        ]
