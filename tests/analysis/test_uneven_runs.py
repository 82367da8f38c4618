"""Runs with gaps or damage get an honest result or a clear error, never a crash."""

import gzip
from dataclasses import replace
from pathlib import Path

import pytest
from test_checkers import call, history, pay

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.report import hosts_figures
from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.run import Manifest, Run, UnreadableRun, read_history, read_run
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.cli.terminal import show_summary
from resumebench.orchestrator.kinds.race import RaceCell
from resumebench.orchestrator.plan.scenario import load_scenario


def manifest_of(cells):
    keys = [cell.model_dump(mode="json") for cell in cells]
    return Manifest(name="x", kind="race", reps=1, seed=0, scenario={}, cells=keys)


def test_a_subject_that_lacks_a_gate_leaves_a_gap_in_the_table(tmp_path, capsys):
    manifest = manifest_of(load_scenario("race", ["subject=langgraph,dbos"]).cells)
    show_summary(summarize(Run(manifest, ())), tmp_path)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    verdicts = {(row[0], row.count("inconclusive")) for row in rows if row}
    assert {("langgraph", 2), ("dbos", 1)} <= verdicts


def test_a_race_opens_with_its_violation_whatever_the_order_of_its_arms():
    manifest = manifest_of([RaceCell(gate="resumegate"), RaceCell(gate="none")])
    trials = history([pay()]), history([pay(), pay()]).model_copy(update={"cell": 1})
    assert summarize(Run(manifest, trials)).conclusion.startswith("Without a gate, 4 racing")


def test_a_users_own_gates_each_have_their_name_and_colour():
    gates = ["none", "resumegate", "first_wins.py", "lease.py"]
    manifest = manifest_of([RaceCell().model_copy(update={"gate": gate}) for gate in gates])
    trials = tuple(history([pay()]).model_copy(update={"cell": n}) for n in range(len(gates)))
    summary = summarize(Run(manifest, trials))
    (figure,) = (part.figure for part in Chapter(summary).sections if part.name == "emissions")
    colours = {trace.name: trace.marker.color for trace in figure.data[1:]}
    assert (list(colours), len(set(colours.values()))) == (["no gate", *gates[1:]], 4)
    assert "Behind first_wins.py, all 1 trials paid exactly once" in summary.conclusion


@pytest.mark.parametrize("damaged", [b"plain text\n", gzip.compress(b"\n" * 100)[:-6]], ids=len)
def test_a_damaged_packed_history_is_refused_by_name(tmp_path, damaged):
    (tmp_path / "history.jsonl.gz").write_bytes(damaged)
    with pytest.raises(UnreadableRun, match=r"Cannot read .*history\.jsonl\.gz"):
        read_history(tmp_path)


ONCE, TWICE, VOID = history([pay()]), history([pay(), pay()]), TrialHistory(cell=0, rep=0, void="x")
LATE = ONCE.model_copy(update={"measures": {"unjudged": "An effect came late."}})


@pytest.mark.parametrize(
    "lines", [(TWICE, ONCE), (ONCE, ONCE), (TWICE, VOID), (VOID, TWICE, ONCE), (TWICE, LATE)]
)
def test_no_later_line_replaces_a_valid_trial(lines):
    with pytest.raises(UnreadableRun, match="two lines for trial c0r0"):
        summarize(Run(manifest_of([RaceCell()]), lines))


@pytest.mark.parametrize(("lines", "void"), [((VOID, VOID, ONCE), 2), ((VOID, ONCE, LATE), 1)])
def test_a_void_trial_is_replaced_and_a_late_effect_amends_one(lines, void):
    (cell,) = summarize(Run(manifest_of([RaceCell()]), lines)).cells
    assert (list(cell.recorded), cell.replaced_void_trials) == ([lines[-1]], void)


def test_a_trial_of_no_cell_is_not_passed_over():
    with pytest.raises(UnreadableRun, match="no cell 1"):
        summarize(Run(manifest_of([RaceCell()]), (ONCE, TWICE.model_copy(update={"cell": 1}))))


@pytest.mark.parametrize(
    ("second", "told", "figures"),
    [
        ("b", "The 2 hosts were processes on one machine", 1),
        ("a", "All calls went to one host, a.", 0),
    ],
)
def test_only_hosts_that_got_a_call_are_counted(second, told, figures):
    hosts = [{"name": n, "cores": 8, "boot_id": "far" if n == "c" else "near"} for n in "abc"]
    manifest = manifest_of([RaceCell()]).model_copy(update={"hosts": hosts})
    trial = history([pay()], [call(0, 100), call(10, 20, second)])
    *drawn, described = hosts_figures.sections(summarize(Run(manifest, (trial,))))
    assert described.caption.startswith(told) and described.caption.endswith(" c.")
    assert (len(drawn), len(described.table.rows)) == (figures, 1 + figures)


def swept(stored, subjects, failed=()):
    """A stored cell and its trials under each subject, or none for a subject that failed."""
    run = read_run(Path(__file__).with_name("released") / stored)
    by_verdict = {c.verdict: c for c in summarize(run).cells if c.gate == "none"}
    rows = [by_verdict[verdict] for verdict in subjects.values()]
    cells = [{**row.keys, "subject": name} for name, row in zip(subjects, rows, strict=True)]
    lost = {n: "cannot load" for n, name in enumerate(subjects) if name in failed}
    kept = ((n, trial) for n, row in enumerate(rows) if n not in lost for trial in row.recorded)
    changes = {"cells": cells, "failed": lost, "unsupported": {}, "packages": {}}
    trials = tuple(trial.model_copy(update={"cell": n}) for n, trial in kept)
    return summarize(replace(run, manifest=run.manifest.model_copy(update=changes), history=trials))


def test_a_sweep_tells_its_releases_apart_and_one_that_failed_keeps_its_version():
    verdicts = {f"langgraph=={n}.0": "violated" if n == 4 else "held" for n in (1, 2, 3, 4)}
    summary = swept("paper/conformance", verdicts, failed=["langgraph==2.0"])
    _, alike, failed, broken = summary.sentences()
    assert alike == "Without a gate, each of langgraph 1.0, langgraph 3.0 held 1 of 1 probe."
    assert failed == "Without a gate, langgraph 2.0 could not be set up."
    assert broken.startswith("Without a gate, langgraph 4.0 held 0 of 1 probe")
    assert [cell.version for cell in summary.cells][1] == "2.0"
    assert "langgraph 2.0" in summary.arms()


@pytest.mark.parametrize(
    ("stored", "verdict"), [("upgrade", "held"), ("growth", "held"), ("paper/window", "violated")]
)
def test_the_conclusion_of_another_kind_names_each_release(stored, verdict):
    told = swept(stored, dict.fromkeys(["langgraph==1.0", "langgraph==2.0"], verdict)).conclusion
    assert "langgraph==1.0" in told and "langgraph==2.0" in told


def test_a_crash_probe_whose_reader_is_broken_is_void(measure, toy):
    keys = {"subject": toy("blind"), "probe": "resubmit-control", "reps": 1}
    (cell,) = measure(kind="conformance", failing=True, **keys)["cells"]
    assert (cell["verdict"], cell["outcomes"]) == ("inconclusive", {"void": 1})
    assert "cannot read" in cell["evidence"]
