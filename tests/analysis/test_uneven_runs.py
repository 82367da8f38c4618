"""Runs with gaps or damage get an honest result or a clear error, never a crash."""

import gzip

import pytest
from test_checkers import history, pay

from resumebench.analysis.report.chapter import Chapter
from resumebench.analysis.run import Manifest, Run, UnreadableRun, read_history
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


def test_a_crash_probe_whose_reader_is_broken_is_void(measure, toy):
    keys = {"subject": toy("blind"), "probe": "resubmit-control", "reps": 1}
    (cell,) = measure(kind="conformance", failing=True, **keys)["cells"]
    assert (cell["verdict"], cell["outcomes"]) == ("inconclusive", {"void": 1})
    assert "cannot read" in cell["evidence"]
