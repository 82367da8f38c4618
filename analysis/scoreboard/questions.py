"""The scoreboard's questions. Each is a pure function of one row's trials.

One trial that goes wrong makes a "yes". A "no" needs every planned trial, and proof that some of
them put the question to the test.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.kill import CONTROL, landing
from resumebench.analysis.kinds.overhead import OverheadRow
from resumebench.analysis.kinds.race.results import NO_OVERLAP
from resumebench.analysis.labels import counted
from resumebench.analysis.measures import Conformance
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.rules import endings
from resumebench.analysis.scoreboard.answers import Answer, Arm, Finding, Seen, Trials, untested
from resumebench.analysis.stats.latency import show_ms, show_ratio

RACE, ANSWERS, KILL, COST = "race", "answers", "kill", "cost"  # the experiments
_BY_ID = "late-duplicate"


def _payments(trial: TrialHistory) -> int:
    """A rejected call is recorded with the answer False, and is no payment."""
    return sum(e.step == "pay" and e.answer is not False for e in trial.emissions)


def paid_twice(seen: Seen) -> bool:
    return _payments(seen.trial) > 1


def misanswered(seen: Seen) -> bool:
    return seen.has(Outcome.WRONG_ANSWER)


def ran_though_rejected(seen: Seen) -> bool:
    return misanswered(seen) and _payments(seen.trial) > 0


def never_finished(seen: Seen) -> bool:
    return any(j.rule and j.rule.find in (endings.unfinished, endings.gone) for j in seen.found)


def is_covered(seen: Seen) -> bool:
    """Whether some question already tells of what went wrong in the trial."""
    asked = seen.experiment == ANSWERS or seen.cell.keys.get("answers") == "conflicting"
    return paid_twice(seen) or never_finished(seen) or (asked and ran_though_rejected(seen))


def _answer(
    trials: Trials, went_wrong: Callable[[Seen], bool], noun: str, lack: str, wrong: str
) -> tuple[Answer, list[Seen]]:
    """With the trials that went wrong. `lack` says why none was a test; `wrong`, what happened."""
    tests = [seen for seen in trials.seen if seen.tested]
    if bad := list(filter(went_wrong, trials.seen)):
        return _telling(Finding.YES, bad, len(bad), counted(len(trials.seen), noun), wrong), bad
    if trials.gap or not tests:
        return trials.gap or untested(lack), []
    return _telling(Finding.NO, tests, 0, counted(len(tests), noun)), []


def _telling(finding: Finding, shown: list[Seen], count: int, among: str, *what: str) -> Answer:
    trial = shown[0].trial
    killed = f'killed at "{place}", then ' if (place := landing(trial)) else ""
    detail = killed + "; ".join([*what, f"{counted(_payments(trial), 'payment')} went out"])
    return Answer(finding, finding.value, detail, f"{count} of {among}", shown[0].evidence)


def _documented(arm: Arm, behaviour: str) -> str | None:
    """A framework's documentation speaks of the framework, and does not excuse the gate."""
    declared = (Conformance.of(s.trial).documented for s in arm.trials(ANSWERS).seen)
    return next((found.get(behaviour) for found in declared), None) if arm.gate == "none" else None


def race(arm: Arm) -> Answer:
    """Four processes approve one parked payment, at once and staggered while the step works."""
    trials = arm.trials(RACE, lambda cell: cell.keys["answers"] == "same")
    answer, bad = _answer(trials, paid_twice, "race", NO_OVERLAP, "several racers paid")
    return replace(answer, documented=_documented(arm, "restores_repeatedly")) if bad else answer


def _kills(arm: Arm) -> Trials:
    """Those that came after the payment stand first, since only they can lead to a second."""
    trials = arm.trials(KILL, lambda cell: cell.keys["point"] != CONTROL)
    if not trials.seen and (control := arm.trials(KILL).gap):
        return Trials(gap=control)
    return replace(trials, seen=sorted(trials.seen, key=lambda seen: not _had_paid(seen.trial)))


def _had_paid(trial: TrialHistory) -> bool:
    return any(e.at_ns <= kill.at_ns for kill in trial.faults for e in trial.approved_emissions())


def kill(arm: Arm) -> Answer:
    """The worker gets a SIGKILL at each point of the run in turn. A new process goes on with
    documented calls, and approves again if it is asked again."""
    trials = _kills(arm)
    if not (trials.gap or any(_had_paid(seen.trial) for seen in trials.seen)):
        trials = replace(trials, gap=untested("no kill came after the payment"))
    answer, bad = _answer(trials, paid_twice, "kill", "no recovery was tried", "it paid again")
    in_flight = ["pay" in crashes.repeats(seen.trial)[1] for seen in bad]
    behaviours = ["repeats_step_in_flight" if was else "restarts_from_the_top" for was in in_flight]
    sources = [_documented(arm, behaviour) for behaviour in behaviours]
    return replace(answer, documented=sources[0]) if sources and all(sources) else answer


def late_duplicate(arm: Arm) -> Answer:
    """The first approval arrives again once a second question is open: with the first question's
    id, and with no id, as far as the framework takes each."""
    trials = arm.trials(ANSWERS, lambda cell: cell.keys["probe"].startswith(_BY_ID))
    wrong = "the duplicate answered the second question"
    answer, bad = _answer(trials, misanswered, "duplicate", "no second question was open", wrong)
    by_id = [seen for seen in trials.seen if seen.tested and seen.cell.keys["probe"] == _BY_ID]
    if bad and by_id and not any(map(misanswered, by_id)):
        return replace(answer, text="yes, without an id")
    return answer


def rejected_call(arm: Arm) -> Answer:
    """A rejection is sent alone, and in a race with approvals. It counts unless its sender gets an
    error, or a reply that shows the approval."""
    alone = arm.trials(ANSWERS, lambda cell: cell.keys["probe"] == "rejection")
    raced = arm.trials(RACE, lambda cell: cell.keys["answers"] == "conflicting")
    trials = Trials([*raced.seen, *alone.seen], alone.gap or raced.gap)
    if not (trials.gap or any(seen.tested for seen in raced.seen)):
        trials = replace(trials, gap=untested(NO_OVERLAP))
    wrong = "a rejection was accepted, and the call ran"
    answer, bad = _answer(trials, ran_though_rejected, "trial", "no rejection was taken", wrong)
    if bad and all(seen.experiment == RACE for seen in bad):
        source = _documented(arm, "restores_repeatedly")
        return replace(answer, text="yes, in a race", documented=source)
    return answer


def stuck(arm: Arm) -> Answer:
    """After each kill, race and answer, a client tries every documented call. A run that is in
    doubt is not stuck: it is listed, and one call of an operator finishes it."""
    kills = _kills(arm)
    seen = [*kills.seen, *arm.trials(RACE).seen, *arm.trials(ANSWERS).seen]
    wrong = "no documented call finished the run"
    answer, _ = _answer(Trials(seen, kills.gap), never_finished, "run", "nothing was killed", wrong)
    doubts = [one for one in seen if one.has(Outcome.IN_DOUBT)]
    if answer.finding != Finding.NO or not doubts:
        return answer
    told = "the run was in doubt, and an operator finished it"
    answer = _telling(Finding.IN_DOUBT, doubts, len(doubts), counted(len(seen), "run"), told)
    return replace(answer, text="waits in doubt")


def cost(arm: Arm) -> Answer:
    """What it adds to the median time of a resume, which is the base. The two take turns."""
    gated = replace(arm, gate="resumegate")  # its cell has the times of both rows
    if (lack := gated.trials(RACE).gap) and lack.finding == Finding.UNSUPPORTED:
        return lack
    if (trials := gated.trials(COST)).gap:
        return trials.gap
    first = trials.seen[0]
    cell = cast(OverheadRow, first.cell)
    if cell.verdict == Verdict.VIOLATED or cell.failed_resumes:
        why = cell.evidence if cell.verdict == Verdict.VIOLATED else "some ended in an error"
        return untested(f"the timed resumes went wrong: {why}")
    stock = f"{show_ms(cell.stock_p50_ms)} ms"
    added = f"{'−' if cell.added_p50_ms < 0 else '+'}{abs(cell.added_p50_ms):.1f} ms"
    low, high = cell.p50.ratio_ci or (1, 1)
    added += ", within noise" if low <= 1 <= high else ""
    ratio = show_ratio(cell.p50.ratio, cell.p50.ratio_ci)
    detail = f"the median resume took {show_ms(cell.p50.ms)} ms with the gate, {stock} without"
    base, gates = (f"base {stock}", counted(cell.samples, "resume")), (added, f"× {ratio}")
    text, tally = base if arm.gate == "none" else gates
    return Answer(Finding.MEASURED, text, detail, tally, first.evidence)


@dataclass(frozen=True)
class Question:
    text: str
    short: str  # for a terminal
    answer: Callable[[Arm], Answer]  # its docstring tells users the method

    @property
    def method(self) -> str:
        return " ".join(str(self.answer.__doc__).split())


QUESTIONS = {
    question.answer.__name__: question
    for question in (
        Question("Do racing approvals pay twice?", "race pays twice", race),
        Question("Does a kill pay twice?", "kill pays twice", kill),
        Question(
            "Does a late duplicate answer the next question?",
            "duplicate answers next",
            late_duplicate,
        ),
        Question("Can a rejected call run?", "rejected call runs", rejected_call),
        Question("Can a run get stuck?", "gets stuck", stuck),
        Question("What does the gate cost?", "gate's cost", cost),
    )
}
