"""The claims about two racers: with different answers, and behind a claim that comes too late."""

from collections.abc import Iterator

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.race.results import RaceSummary
from resumebench.analysis.paper.claims.claim import Claim, Measured, cells_of, figures_of, further
from resumebench.analysis.run import Published

_EXPERIMENT = "two-racers"
_GATES = {
    "remit-unclaimed": "The wrapper with its gate off stops no racer",
    "claim-on-write": "A claim on the saver's write path comes too late",
    "claim-on-read": "A claim on its read path lets one racer through",
}


def _both_fire_and_one_is_kept(trial: TrialHistory) -> bool:
    fired = [emission.answer for emission in trial.approved_emissions()]
    state = trial.last_state(trial.runs[0])
    return sorted(fired) == [False, True] and bool(state and state.answers.get("pay") in fired)


def _different_answers(summary: RaceSummary, published: Published) -> Measured:
    trials = [t for c in cells_of(summary, gate="none", answers="conflicting") for t in c.valid]
    hits = sum(map(_both_fire_and_one_is_kept, trials))
    return Measured(
        f"both fire and one is recorded in {hits} of {len(trials)}", hits == len(trials)
    )


def _behind(published: Published, gate: str, text: str) -> Iterator[Claim]:
    refuses = gate != "remit-unclaimed"

    def ours(summary: RaceSummary, published: Published) -> Measured:
        cells = cells_of(summary, gate=gate, answers="same")
        times = int(figures_of(published, gate)["emissions"])
        trials, met = sum(c.trials for c in cells), sum(c.overlapped_trials for c in cells)
        hits = sum(cell.emissions.count(times) for cell in cells)
        refused = sum(cell.refused_racers for cell in cells)
        text = f"{times} in {hits} of {trials}; {met} overlapped; {refused} refused"
        return Measured(text, hits == met == trials and refused == trials * refuses)

    rule = "The same count in every repetition on both backends. The racers overlap in each, and "
    rule += "one of them is refused." if refuses else "neither is refused."
    return further(published, gate, _EXPERIMENT, text, rule, ours)


def claims(published: Published) -> Iterator[Claim]:
    yield from further(
        published,
        "different-answers",
        _EXPERIMENT,
        "Racers with different answers both fire",
        "In every repetition on both backends, each answer fires once and the state has one.",
        _different_answers,
    )
    for gate, text in _GATES.items():
        yield from _behind(published, gate, text)
