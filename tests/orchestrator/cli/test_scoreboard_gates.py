"""Gates side by side: the real rivals, and the table that compares them."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from resumebench.analysis.run import read_run
from resumebench.analysis.scoreboard import gates, tables
from resumebench.analysis.scoreboard.board import Index, judge_board
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.run.scoreboard import score

STORED = Path(__file__).parents[3] / "results/scoreboard"
KILLS = "Kills that repeated an effect"
# The outcomes of a lost reply, and of a kill after the payment.
RIVALS = {
    "exactly-once": ("in_doubt", "in_doubt"),
    "agent-once": ("in_doubt", "in_doubt"),
    "mycelium": ("in_doubt", "in_doubt"),
    "mycelium-default": ("duplicated", "duplicated"),
    "tbay": ("stranded", "stranded"),
    "powertools": ("stranded", "stranded"),
    "powertools-default": ("duplicated", "duplicated"),
}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_what_each_rival_makes_of_a_lost_reply_and_of_a_kill(measure):
    keys = {"gate": list(RIVALS), "workflow": "approval", "lease_s": 0.5, "reps": 1}
    lost = measure(kind="fault", fault="receiver_loses_reply", **keys)["cells"]
    killed = measure(kind="kill", point="after pay", order="in_turn", **keys)["cells"]
    found = {
        gate: [[*c["outcomes"]] for c in lost + killed if c["gate"] == gate] for gate in RIVALS
    }
    control = ["once"]
    assert found == {g: [control, [one], control, [other]] for g, (one, other) in RIVALS.items()}


@pytest.fixture(scope="module")
def runs():
    return {name: read_run(STORED / name) for name in Index.read(STORED).experiments}


def judged(runs):
    index = Index.read(STORED).model_copy(update={"entrants": []})
    wanted = {name: run for name, run in runs.items() if name.startswith("gates-")}
    return judge_board(index, {name: summarize(run) for name, run in wanted.items()})


def test_all_gates_meet_the_same_kills_and_what_beats_ours_is_marked(runs):
    board = judged(runs)
    lines = {line.gate: line for line in board.gates}
    assert len({line.faults[KILLS].answer.text.partition(" of ")[2] for line in board.gates}) == 1
    assert lines["none"].faults["Runs that needed an operator"].beats_ours
    assert not lines["none"].faults[KILLS].beats_ours
    assert all(score.beats_ours for score in lines["none"].speed.values())
    assert not any(
        s.beats_ours for s in (lines[gates.OURS].faults | lines[gates.OURS].speed).values()
    )
    assert "| none | 12 of 12 |" in tables.markdown(board)


def test_a_void_kill_leaves_its_gate_untested_and_takes_no_point_from_the_others(runs):
    kills = runs[gates.KILL]

    def voided(trial):
        cell = kills.manifest.cells[trial.cell]
        is_it = cell["gate"] == "tbay" and cell["point"].startswith("after pay")
        return trial.model_copy(update={"void": "it hangs"}) if is_it else trial

    changed = runs | {gates.KILL: replace(kills, history=tuple(map(voided, kills.history)))}
    before, after = (
        {line.gate: line.faults[KILLS].answer.text for line in judged(each).gates}
        for each in (runs, changed)
    )
    assert after == before | {"tbay": "untested"}


def test_an_unknown_gate_is_refused_before_anything_is_made(tmp_path):
    with pytest.raises(BadInput, match=r'--gate: .*Did you mean "tbay"'):
        score(tmp_path / "board", [], ["tbya"], False, watch=None)
    assert not any(tmp_path.iterdir())
