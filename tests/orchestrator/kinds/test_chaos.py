"""The random search, on subjects whose answer is known and on the gate."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resumebench.analysis.history import Call, Due, Emission, State, TrialHistory
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.kinds.chaos.results import ChaosSummary
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.rules.table import judge
from resumebench.analysis.run import read_run
from resumebench.analysis.schedule import Schedule, Step
from resumebench.errors import BadInput
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.faults.table import FAULTS
from resumebench.orchestrator.kinds.chaos.case import Case, check_steps, read_case
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.drawing import Ground, draw_runs
from resumebench.orchestrator.kinds.chaos.guesses import guesses
from resumebench.orchestrator.kinds.chaos.reductions import smaller, without
from resumebench.orchestrator.kinds.chaos.shrinking import attempt, refine
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.orchestrator.plan.scenario import parse_scenario
from resumebench.orchestrator.run.runner import Settings, Watcher, record
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.orchestrator.schedules.sentences import sentences

POINTS = [["before s1", "after s1"], ["before admit", "before pay", "after pay", "after put"]]
GROUND = Ground([*FAULTS, *SENDS], POINTS, {"s1", "pay"}, 2)
TWO_CRASHES = (
    Step(request=1, at="after answer", fault="kill"),
    Step(request=1, at="after receipt pay", fault="kill"),
)


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    source = (Path(__file__).parents[2] / "toy_recovering.py").read_text()

    def keys(flaw):
        path = tmp_path_factory.mktemp("toys") / f"{flaw}.py"
        path.write_text(source.replace('FLAW = "none"', f"FLAW = {flaw!r}"))
        return {"subject": str(path), "lease_s": 0.05}

    return keys


@pytest.fixture(scope="module")
def lab():
    with open_passing_lab([LocalHost()]) as opened:
        yield opened


@settings(max_examples=10)
@given(st.text(max_size=4))
def test_what_is_drawn_can_be_told_written_read_and_made_smaller(tmp_path_factory, seed):
    cell = ChaosCell()
    drawn = [tuple(itertools.islice(draw_runs(seed, cell, GROUND), 4)) for _ in range(2)]
    assert drawn[0] == drawn[1]
    case = Case.of(cell, Outcome.LOST, Schedule(in_flight=2, workers=2, runs=drawn[0]))
    (path := tmp_path_factory.getbasetemp() / "case.json").write_text(case.as_text())
    assert read_case(path) == case
    check_steps(case, path)
    for candidate in smaller(case.schedule):
        assert candidate.runs and candidate != case.schedule
        assert candidate.steps <= case.schedule.steps
        check_steps(case.model_copy(update={"schedule": candidate}), path)
        assert all(sentence.endswith(".") for sentence in sentences(candidate))


def test_a_fault_ends_where_it_did_when_a_step_is_dropped():
    steps = (Step(fault="freeze", at="p", lasts=2), Step(), Step(), Step())
    assert [without(steps, place)[0].lasts for place in (1, 2, 3)] == [1, 1, 2]


def test_another_runs_prune_is_tried_as_a_step_of_the_run_that_failed():
    stall = Step(request=1, at="before admit", fault="stall")
    parked, finished = State(status="parked", questions=("q",)), State(status="finished")
    where = {"run": "failed", "method": "resume", "worker": "w", "host": "h", "status": "ok"}
    calls = [
        Call(id=began, began_ns=began, ended_ns=ended, state=state, **where)
        for began, ended, state in [(0, 1, parked), (2, 9, finished), (4, 5, finished)]
    ]
    taken = [
        {"run": "failed", "step": 0, "name": "stall", "from_ns": 3, "until_ns": 8},
        {"run": "other", "step": 0, "name": "prune", "from_ns": 6, "until_ns": 7},
    ]
    schedule = Schedule(runs=((stall,), (Step(send="prune"),))).as_json()
    measures = {"schedule": schedule, "taken": taken}
    paid = [Emission(run="failed", step="pay", worker="w", host="h", at_ns=3)] * 2
    records = {"runs": ["failed", "other"], "calls": calls, "emissions": paid}
    trial = TrialHistory(cell=0, rep=0, measures=measures, **records)

    alone = (stall.model_copy(update={"lasts": 1}), Step(request=2, send="prune"))
    assert Schedule(runs=(alone,)) in guesses(trial, Outcome.DUPLICATED)


def test_an_unknown_fault_is_refused_with_the_list():
    with pytest.raises(BadInput, match=r'Did you mean "kill".*freeze.*new_input'):
        parse_scenario({"kind": "chaos", "faults": "freeze+kil"}, "s", "s")


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ({"fault": "kil", "at": "p"}, 'Did you mean "kill"'),
        ({"fault": "kill"}, 'both "fault" and "at"'),
        ({"fault": "sigterm", "at": "p", "settings": {"grace_s": "1"}}, "are like"),
        ({"falt": "kill"}, "runs.0.0.falt"),
    ],
)
def test_a_wrong_step_in_a_file_is_explained(tmp_path, step, said):
    case = {"scenario": {"kind": "chaos"}, "outcome": "lost", "schedule": {"runs": [[step]]}}
    (path := tmp_path / "case.json").write_text(json.dumps(case))
    with pytest.raises(BadInput, match=said):
        check_steps(read_case(path), path)


def test_a_flaw_that_takes_two_faults_is_shrunk_to_those_two(lab, flawed, tmp_path):
    cell = ChaosCell(**flawed("second_crash"), shrink_s=600)
    noise = Step(request=1, send="conflicting_answer"), Step(at="after s1", fault="stall")
    runs = (noise[1:], (TWO_CRASHES[0], noise[0], TWO_CRASHES[1]), ())
    trial = attempt(lab, cell, Schedule(workers=2, runs=runs)).history
    assert judge(trial).outcome == Outcome.DUPLICATED
    *_, last = refine(cell, trial, lab, tmp_path)
    shrunk = Search.of(last).shrunk
    assert shrunk.schedule == Schedule(runs=(TWO_CRASHES,))
    assert (shrunk.reproduced, shrunk.tries) == (10, 10)
    assert read_case(tmp_path / shrunk.file).schedule == shrunk.schedule
    assert [taken.in_recovery for taken in Search.of(shrunk.trial).taken] == [False, True]


def test_the_search_passes_a_sound_subject_and_says_what_did_not_fit(measure, flawed):
    keys = {"runs": 4, "total_runs": 80, "duration_s": 600, **flawed("none")}
    both = measure(kind="chaos", faults=["kill+freeze+raise+new_input", "partition"], **keys)
    sound, unfit = both["cells"]
    assert (sound["verdict"], sound["shrunk_steps"]) == ("held", None)
    assert sound["faults_landed"] == sum(sound["landed"].values()) > 0
    assert (unfit["verdict"], unfit["evidence"]) == (
        "unsupported",
        "partition: it needs the backend postgres",
    )


def test_a_rare_fault_is_drawn_often_when_it_is_named():
    def crashes(*named):
        ground = Ground(["kill", "postgres_crash"], POINTS, {"pay"}, 1, named)
        runs = itertools.islice(draw_runs("seed", ChaosCell(), ground), 300)
        return sum(any(step.fault == "postgres_crash" for step in run) for run in runs)

    assert crashes() < 40 < 80 < crashes("postgres_crash")


def test_a_search_has_not_held_against_a_named_fault_that_never_landed(measure, flawed):
    # One run has three faults at most.
    keys = {"total_runs": 1, "faults": "kill+freeze+stall+raise", "seed": 1, **flawed("none")}
    found = measure(kind="chaos", **keys)
    (cell,) = found["cells"]
    untried = [name for name in keys["faults"].split("+") if name not in cell["landed"]]
    assert cell["faults_landed"] and cell["verdict"] == "inconclusive"
    assert cell["evidence"] == f"{', '.join(untried)} never landed"


@pytest.mark.parametrize(("misses", "hits", "tested"), [(5, 0, False), (4, 0, True), (9, 1, True)])
def test_a_search_whose_faults_all_missed_the_effects_was_no_test(misses, hits, tested):
    def taken(at, missed=""):
        return {
            "run": "r",
            "step": 0,
            "name": "kill",
            "at": at,
            "from_ns": 0,
            "until_ns": 1,
            "missed": missed,
        }

    steps = [taken("before admit"), *[taken("after pay", "too slow")] * misses]
    measures = {"taken": steps + [taken("before pay #2")] * hits}
    trial = TrialHistory(cell=0, rep=0, dues=[Due(run="r", step="pay")], measures=measures)
    assert ChaosSummary.tested(trial) == tested


def test_the_smallest_so_far_outlives_ctrl_c_and_replays(flawed, tmp_path, cli):
    class Impatient(Watcher):
        def status(self, text):
            if "in 1 run;" in text:
                raise KeyboardInterrupt

    keys = {
        "kind": "chaos",
        "faults": "raise+conflicting_answer",
        "runs": 2,
        "duration_s": 600,
        "shrink_s": 600,
    }
    scenario = parse_scenario({**keys, **flawed("late_rival")}, "s", "s")
    with pytest.raises(KeyboardInterrupt):
        record(scenario, Settings(tmp_path / "run"), Impatient())
    (trial,) = read_run(tmp_path / "run").history
    shrunk = Search.of(trial).shrunk
    assert (len(shrunk.schedule.runs), shrunk.ended) == (1, "shrinking was interrupted")
    replayed = cli("replay", tmp_path / "run" / shrunk.file, "--tries", 2)
    assert "raise an error there" in replayed.stdout, replayed.stderr
    assert "wrong_answer, came about in 2 of 2" in replayed.stdout


def test_the_gate_keeps_each_run_of_a_shared_worker_apart(lab):
    cut = Step(request=1, at="after receipt pay", fault="raise")
    meddling = ("prune", "withdraw", "conflicting_answer", "node_renamed", "edges_changed")
    runs = (
        (cut, *(Step(request=1, send=name) for name in meddling)),
        (Step(request=1, at="before admit", fault="stall"), Step(request=3, send="fork")),
        (Step(request=1, at="after pay", fault="kill"), Step(request=2, send="late_answer")),
        (Step(request=1, at="after pay", fault="raise"), Step(request=1, send="run_cancelled")),
    )
    cell = ChaosCell(gate="resumegate", workflow="two_approvals", lease_s=0.2, timeout_s=120)
    trial = attempt(lab, cell, Schedule(in_flight=3, runs=runs)).history
    assert not trial.void
    assert judge(trial).outcome not in {*VIOLATIONS, Outcome.VOID}
    assert {"raise", "stall", "kill"} <= {t.name for t in Search.of(trial).landed}


def test_a_stall_ends_once_others_have_finished_its_run_and_not_a_lease_later(lab):
    stall = Step(request=1, at="before pay", fault="stall", lasts=1)
    trial = attempt(lab, ChaosCell(lease_s=60), Schedule(runs=((stall,),))).history
    assert judge(trial).outcome == Outcome.DUPLICATED
    assert max(call.took_ms for call in trial.calls) < 1000 * Search.of(trial).lease_s
