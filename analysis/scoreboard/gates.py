"""Sets gates side by side on one framework: the same faults and durability, and their cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.fault import CONTROL as NO_FAULT
from resumebench.analysis.kinds.kill import CONTROL as NO_KILL
from resumebench.analysis.kinds.overhead import OverheadRow
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.scoreboard import questions
from resumebench.analysis.scoreboard.answers import Answer, Arm, Finding, Seen, Trials, untested
from resumebench.analysis.stats.latency import show_ratio

SUBJECT, OURS = "langgraph", "resumegate"
RACE, ANSWERS, KILL, FAULT, COST = (
    f"gates-{name}" for name in ("race", "answers", "kill", "fault", "cost")
)
LOADS = {"alone": 1, "16 at once": 16}
STORES = {"SQLite": "sqlite", "Postgres": "postgres"}


@dataclass(frozen=True)
class Score:
    answer: Answer
    badness: float | None = None  # lower is better; None if it was not measured
    beats_ours: bool = False


@dataclass(frozen=True)
class GateLine:
    gate: str
    faults: dict[str, Score]  # by column
    speed: dict[str, Score]


def compare_gates(
    gates: Sequence[str], summaries: Mapping[str, Summary[Row]], missing: Mapping[str, str]
) -> list[GateLine]:
    arms = {gate: Arm(SUBJECT, gate, summaries, missing) for gate in gates}
    points = _shared_points(summaries[KILL].cells if KILL in summaries else ())
    faults = {gate: _under_faults(arm, points) for gate, arm in arms.items()}
    speed = {
        gate: {f"{s}, {n}": _speed(arm, STORES[s], LOADS[n]) for s in STORES for n in LOADS}
        for gate, arm in arms.items()
    }
    return [
        GateLine(g, _marked(faults[g], faults[OURS]), _marked(speed[g], speed[OURS])) for g in gates
    ]


def _marked(scores: Mapping[str, Score], ours: Mapping[str, Score]) -> dict[str, Score]:
    def beats(theirs: float | None, own: float | None) -> bool:
        return theirs is not None and own is not None and theirs < own

    return {k: replace(s, beats_ours=beats(s.badness, ours[k].badness)) for k, s in scores.items()}


def _shared_points(kills: Sequence[Row]) -> set[str]:
    """Where every gate was to be killed. A trial that came out void takes no point from the others,
    and nor does a gate that could not be opened."""
    planned = group_by(kills, lambda cell: cell.gate).values()
    found = ({cell.keys["point"] for cell in cells} - {NO_KILL, "all"} for cells in planned)
    return set.intersection(*list(filter(None, found)) or [set()])


def _under_faults(arm: Arm, points: set[str]) -> dict[str, Score]:
    kills = arm.trials(KILL, lambda cell: cell.keys["point"] in points)
    if not kills.seen:  # the control says why
        kills = Trials(gap=arm.trials(KILL).gap or untested("it shares no point with the others"))
    lost = arm.trials(FAULT, lambda cell: cell.keys["fault"] != NO_FAULT)
    races, answers = arm.trials(RACE), arm.trials(ANSWERS)
    alike = arm.trials(RACE, lambda cell: cell.keys["answers"] == "same")
    contested = arm.trials(RACE, lambda cell: cell.keys["answers"] == "conflicting")
    faulted, every = _joined(kills, lost), _joined(kills, lost, races, answers)

    def ended(*outcomes: Outcome) -> Callable[[Seen], bool]:
        return lambda seen: seen.found[0].outcome in outcomes

    return {
        "Races that paid twice": _count(alike, questions.paid_twice),
        "Kills that repeated an effect": _count(kills, ended(Outcome.DUPLICATED)),
        "Lost replies that paid twice": _count(lost, questions.paid_twice),
        "Runs that needed an operator": _count(faulted, ended(Outcome.IN_DOUBT), Finding.IN_DOUBT),
        "Runs stranded or lost": _count(every, ended(Outcome.STRANDED, Outcome.LOST)),
        "Answers that went astray": _count(_joined(contested, answers), questions.misanswered),
    }


def _joined(*parts: Trials) -> Trials:
    gap = next((part.gap for part in parts if part.gap), None)
    return Trials([seen for part in parts for seen in part.seen], gap)


def _count(trials: Trials, counts: Callable[[Seen], bool], harm: Finding = Finding.YES) -> Score:
    if trials.gap or not any(seen.tested for seen in trials.seen):
        return Score(trials.gap or untested("no trial put the gate to the test"))
    bad = list(filter(counts, trials.seen))
    shown, text = (bad or trials.seen)[0], f"{len(bad)} of {len(trials.seen)}"
    finding = harm if bad else Finding.NO
    answer = Answer(finding, text, shown.found[0].evidence, evidence=shown.evidence)
    return Score(answer, len(bad) / len(trials.seen))


def _speed(arm: Arm, backend: str, concurrency: int) -> Score:
    place = backend, concurrency
    trials = arm.trials(COST, lambda cell: (cell.backend, cell.keys["concurrency"]) == place)
    if trials.gap:
        return Score(trials.gap)
    first = trials.seen[0]
    cell = cast(OverheadRow, first.cell)
    if cell.verdict == Verdict.VIOLATED or cell.failed_resumes:
        return Score(untested(f"the timed resumes went wrong: {cell.evidence}"))
    ratio, interval = cell.shown_throughput
    detail = (
        f"{cell.resumes_per_s:.0f} resumes a second, and {cell.stock_resumes_per_s:.0f} on stock"
    )
    answer = Answer(Finding.MEASURED, show_ratio(ratio, interval), detail, evidence=first.evidence)
    return Score(answer, -round(ratio, 2))
