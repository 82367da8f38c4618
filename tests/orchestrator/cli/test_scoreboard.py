"""One real scoreboard of subjects with known answers, which is then judged with parts changed."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from resumebench.analysis.history import Call, Due, Emission, State, TrialHistory
from resumebench.analysis.rules.table import judgements
from resumebench.analysis.run import read_run
from resumebench.analysis.scoreboard import tables
from resumebench.analysis.scoreboard.board import Index, judge_board
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.run.scoreboard import score

ROOT = Path(__file__).parents[3]
BROKEN = "a|<b>.py"
SERVICE = ROOT / "examples" / "refund_service" / "service.toml"


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """The example holds a lock, and repeats a step that it has not recorded."""
    folder = tmp_path_factory.mktemp("scoreboard")
    shutil.copy(ROOT / "examples" / "own_subject.py", folder)
    (folder / BROKEN).write_text("import no_such_framework")
    argv = [sys.executable, "-m", "resumebench", "scoreboard", "own_subject.py", BROKEN, "--out=s"]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=400)
    assert done.returncode == 4 and "no_such_framework" in done.stderr, done.stderr
    return folder / "s", done.stdout


def judged(folder, experiment="", change=lambda trial: trial):
    """The example's row without a gate. `change` returns a trial, or None to leave it out."""
    runs = {name: read_run(folder / name) for name in ("race", "answers", "kill")}
    if experiment:
        history = tuple(filter(None, map(change, runs[experiment].history)))
        runs[experiment] = replace(runs[experiment], history=history)
    board = judge_board(Index.read(folder), {name: summarize(run) for name, run in runs.items()})
    return board.rows[0].answers


def test_known_answers_with_their_evidence(scored):
    folder, printed = scored
    rows = json.loads((folder / "answers.json").read_text())["rows"]
    assert [[answer["text"] for answer in row["answers"].values()] for row in rows] == [
        ["no", "yes", "unsupported", "no", "no", "unsupported"],
        ["unsupported"] * 6,
        *[["untested"] * 6] * 2,
    ]
    assert re.search(r"own_subject.py +no +yes +unsupported", printed)
    assert "No module named 'no_such_framework'" in printed
    assert [seen["detail"][:16] for seen in rows[0]["also_seen"]] == ["s1 fired 2 times"]

    shown = rows[0]["answers"]["kill"]["evidence"]
    trials = {trial.id: trial for trial in read_run(folder / shown["experiment"]).history}
    assert trials[shown["trial"]].faults[0].detail["point"] == "after pay"


def test_a_subjects_name_stays_text(scored):
    folder, _ = scored
    assert "| a\\|\\<b\\>.py | without | untested |" in (folder / "scoreboard.md").read_text()
    page = (folder / "report.html").read_text()
    assert "a|&lt;b&gt;.py" in page and BROKEN not in page


def paid_twice(trial):
    return sum(emission.step == "pay" for emission in trial.emissions) > 1


def test_a_no_needs_every_trial_and_a_yes_only_one(scored):
    folder, _ = scored
    assert judged(folder, "race", lambda t: t.rep and t)["race"].text == "untested"

    def void_unless_repeated(trial):
        return trial if paid_twice(trial) else trial.model_copy(update={"void": "missed"})

    answers = judged(folder, "kill", void_unless_repeated)
    assert (answers["kill"].text, answers["stuck"].text) == ("yes", "untested")
    answers = judged(folder, "kill", lambda t: None if paid_twice(t) else t)
    assert answers["kill"].text == "untested"


def test_in_doubt_is_told_from_stuck_and_stuck_wins(scored):
    def operated(trial, stranded=False):
        calls = [call.model_copy(update={"role": "operator"}) for call in trial.calls[-1:]]
        if stranded and trial.cell == 1:
            calls = [calls[0].model_copy(update={"state": State(status="running")})]
        return trial.model_copy(update={"calls": (*trial.calls, *calls)})

    folder, _ = scored
    assert judged(folder, "kill", operated)["stuck"].text == "waits in doubt"
    assert judged(folder, "kill", lambda trial: operated(trial, True))["stuck"].text == "yes"


def test_only_the_behaviour_that_is_documented_is_marked(scored):
    def marked(behaviour):
        def declare(trial):
            measures = {**trial.measures, "documented": {behaviour: "its README"}}
            return trial.model_copy(update={"measures": measures})

        return tables.words(judged(scored[0], "answers", declare)["kill"])

    assert (marked("repeats_step_in_flight"), marked("restores_repeatedly")) == ("yes †", "yes")


@pytest.mark.parametrize(
    ("replies", "paid_with", "ran"),
    [
        ({False: False}, False, False),
        ({False: True}, True, True),
        ({False: False}, None, True),
        ({True: True, False: False}, True, True),
        ({True: True, False: True}, True, False),  # the rejection's sender saw that it had lost
        ({True: True, False: None}, True, False),  # or was refused
        ({True: True}, True, False),
    ],
)
def test_when_a_rejected_call_counts_as_run(replies, paid_with, ran):
    where = {"worker": "w", "host": "h", "run": "r"}
    calls = [
        Call(
            id=n,
            method="resume",
            args={"answer": sent},
            began_ns=0,
            ended_ns=1,
            status="refused" if told is None else "ok",
            state=None if told is None else State(status="finished", answers={"pay": told}),
            **where,
        )
        for n, (sent, told) in enumerate(replies.items())
    ]
    paid = Emission(step="pay", answer=paid_with, at_ns=0, **where)
    due = Due(run="r", step="pay", answers=list(replies))
    trial = TrialHistory(cell=0, rep=0, runs=["r"], dues=[due], calls=calls, emissions=[paid])
    assert any(found.outcome == "wrong_answer" for found in judgements(trial)) == ran


def test_a_folder_is_continued_only_with_its_own_subjects(scored):
    for subjects, continuing, said in [
        ([], False, "never overwritten"),
        (["dbos"], True, "was begun with own_subject.py"),
        (["crewia"], True, 'Did you mean "crewai"'),
        ([str(SERVICE)], True, "is a service"),
    ]:
        with pytest.raises(BadInput, match=said):
            score(scored[0], subjects, [], continuing, watch=None)
