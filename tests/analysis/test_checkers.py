"""The checkers and statistics, on small histories."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.history import Call, Due, Emission, State, TrialHistory
from resumebench.analysis.kinds.race.results import overlapped
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.outputs import csv_text
from resumebench.analysis.rules.table import judge
from resumebench.analysis.run import Manifest, Run
from resumebench.analysis.stats.intervals import bounded_mean_interval, fit_line, rate_interval
from resumebench.analysis.stats.window_model import Arrival, edge_ms, expected_emissions
from resumebench.analysis.summary import summarize
from resumebench.orchestrator.kinds.race import RaceCell


def call(began_ns, ended_ns, host="a", **more):
    fields = {"method": "resume", "role": "racer", "status": "ok", "run": "r", "worker": "w"}
    return Call(id=began_ns, host=host, began_ns=began_ns, ended_ns=ended_ns, **fields | more)


def pay(at_ns=50, **more):
    fields = {"run": "r", "step": "pay", "answer": True, "worker": "w", "host": "a", "call": 0}
    return Emission(at_ns=at_ns, **fields | more)


def history(emissions, racers=None, status="finished", rep=0, **more):
    look = call(900, 901, method="inspect", role="parker", state=State(status=status))
    return TrialHistory(
        cell=0,
        rep=rep,
        runs=["r"],
        dues=[Due(run="r", step="pay", answers=[True])],
        calls=[*(racers or [call(0, 100), call(10, 20)]), look],
        emissions=emissions,
        **more,
    )


def cell_of(*trials):
    keys = RaceCell(racers=2).model_dump()
    manifest = Manifest(name="x", kind="race", reps=len(trials), seed=0, scenario={}, cells=[keys])
    return summarize(Run(manifest, trials)).as_json()["cells"][0]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), st.booleans()), max_size=6))
def test_duplicated_means_one_effect_applied_twice(firings):
    emissions = [pay(branch=branch, item=item, applied=done) for branch, item, done in firings]
    applied = [(branch, item) for branch, item, done in firings if done]
    repeated = len(set(applied)) < len(applied)
    assert (judge(history(emissions)).outcome == Outcome.DUPLICATED) == repeated


@given(st.integers(0, 3), st.sampled_from(["unknown", "parked", "running", "in_doubt", "finished"]))
def test_once_needs_one_emission_and_a_finished_run(count, status):
    outcome = judge(history([pay()] * count, status=status)).outcome
    assert (outcome == Outcome.ONCE) == (count == 1 and status == "finished")


def test_an_answer_of_1_is_not_true():
    assert judge(history([pay(answer=1)])).outcome == Outcome.WRONG_ANSWER


def test_a_run_that_nobody_inspected_is_void():
    assert judge(TrialHistory(cell=0, rep=0, runs=["r"])).outcome == Outcome.VOID


@pytest.mark.parametrize(
    ("second", "met"),
    [
        (call(10, 20), True),
        (call(60, 70), False),  # after the effect, though the winner has not returned
        (call(200, 210), False),
        (call(10, 40, host="b", clock_error_ns=30), True),
        (call(10, 40, host="b", clock_error_ns=45), False),
    ],
)
def test_overlap_is_claimed_only_before_the_effect_and_beyond_clock_error(second, met):
    assert overlapped(history([pay()], [call(0, 100), second])) == met


def test_racers_that_were_all_turned_away_did_not_race():
    racers = [call(0, 100, status="refused"), call(10, 90, status="refused")]
    later = call(500, 600, role="client")
    assert cell_of(history([pay(550, call=500)], [*racers, later]))["verdict"] == "inconclusive"


def test_one_violation_outweighs_any_number_of_passes():
    passes = [history([pay()], rep=rep) for rep in range(9)]
    cell = cell_of(*passes, history([pay(), pay()], rep=9))
    assert (cell["verdict"], cell["sample_trial"]) == ("violated", "c0r9")
    assert (cell["emissions"], cell["saturation"]) == ([1] * 9 + [2], 0.55)


def test_one_overlap_among_many_trials_is_not_enough():
    apart = [history([pay()], [call(0, 100), call(200, 210)], rep=rep) for rep in range(2, 6)]
    met = [history([pay()], rep=rep) for rep in range(2)]
    assert cell_of(met[0], *apart)["verdict"] == "inconclusive"
    assert cell_of(*met, *apart)["verdict"] == "held"


def test_a_cell_that_is_mostly_void_is_not_held():
    voids = [history([], rep=rep, void="a worker died") for rep in (1, 2)]
    assert cell_of(history([pay()]), voids[0])["verdict"] == "held"
    cell = cell_of(history([pay()]), *voids)
    assert (cell["verdict"], cell["outcomes"]) == ("inconclusive", {"void": 2, "once": 1})


def test_a_repeated_void_trial_is_replaced_and_still_counted():
    cell = cell_of(history([], void="host lost"), history([pay()]))
    assert (cell["outcomes"], cell["replaced_void_trials"]) == ({"once": 1}, 1)


def test_ten_clean_trials_still_allow_a_failure_rate():
    assert rate_interval(0, 10) == pytest.approx((0, 1 - 0.025**0.1))
    assert bounded_mean_interval([4] * 10, 1, 4) == pytest.approx((1 + 3 * 0.025**0.1, 4))


def test_a_fit_recovers_a_noisy_line():
    noise, xs = random.Random(1), [0, 100, 200, 400] * 5
    line = fit_line(xs, [x + 4 + noise.gauss(0, 1) for x in xs])
    assert line.slope_ci[0] < 1 < line.slope_ci[1] < 1.01
    assert line.intercept_ci[0] < 4 < line.intercept_ci[1] < 6
    assert fit_line([5, 5], [1, 2]) is None


@pytest.mark.parametrize(("racers", "window_ms"), [(2, 10), (4, 30), (16, 60), (4, 150)])
def test_the_window_model_agrees_with_simulation(racers, window_ms):
    draw = random.Random(0)
    trials = [[draw.uniform(0, 100) for _ in range(racers)] for _ in range(4000)]
    mean = sum(at - min(trial) <= window_ms for trial in trials for at in trial) / len(trials)
    assert expected_emissions(racers, 100, window_ms) == pytest.approx(mean, rel=0.02)


def test_the_edge_shrugs_off_a_stray_arrival():
    seen = [Arrival(gap, gap < 5) for gap in range(10)]
    assert edge_ms([*seen, Arrival(8.5, True)]) == 4.5
    assert edge_ms(seen[:5]) is None


def test_text_stays_text_in_csv():
    assert csv_text([{"a": "=1+1", "b": -2, "c": [1, 2]}]).splitlines()[1] == '\'=1+1,-2,"[1, 2]"'
