"""What kills and faults share: the checker, and the account of what was stored and repeated."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from resumebench.analysis import outcomes
from resumebench.analysis.history import Call, Emission, State, TrialHistory
from resumebench.analysis.labels import arm_label
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, gravest
from resumebench.analysis.reading import Column, Row, Summary, gate_phrase, grouped

ONCE_NOTE = (
    "Behind resumegate the bundled workflows are written as its manual advises: each effect is "
    "inside once(), with idempotent=True for an idempotent sink, and the steps are replay_safe."
)


def judge(trial: TrialHistory) -> Judgement:
    """The common checker, which in addition holds a subject to each reply that it gave."""
    found = outcomes.judge(trial)
    if found.outcome == Outcome.DUPLICATED:
        finished, in_flight = repeats(trial)
        parts = [f"{step} was durably complete" for step in finished]
        parts += [f"{step} was in flight" for step in in_flight]
        return Judgement(found.outcome, found.evidence + (f": {', '.join(parts)}" if parts else ""))
    never_stored = trial.runs and all(
        (state := trial.last_state(run)) and state.status == "unknown" for run in trial.runs
    )
    if found.outcome == Outcome.LOST and never_stored and not _acknowledged(trial):
        return Judgement(Outcome.STRANDED, "the input was sent again, and was never stored")
    return gravest(found, *_vanished(trial))


def _acknowledged(trial: TrialHistory) -> list[Call]:
    return [c for c in trial.calls if c.method in ("start", "resume") and c.status == "ok"]


def _vanished(trial: TrialHistory) -> Iterator[Judgement]:
    """A request whose caller got no reply was promised nothing, so it cannot be lost."""
    for request in _acknowledged(trial):
        question = request.args.get("question")
        consumed = question and request.state and question not in request.state.questions
        for call in trial.calls:
            if call.run != request.run or call.id <= request.id:
                continue
            if call.method == "start":  # a new run, which may ask the question anew
                break
            if call.method != "inspect" or not call.state or call.began_ns < request.ended_ns:
                continue
            if call.state.status == "unknown":
                yield Judgement(Outcome.LOST, "the run had been acknowledged, and then vanished")
            elif consumed and question in call.state.questions:
                yield Judgement(Outcome.LOST, "an acknowledged answer vanished: it was asked again")


def witnessed(trial: TrialHistory) -> State | None:
    """What another process read from the store after the fault, before anything was done."""
    return next((call.state for call in trial.calls if call.role == "witness"), None)


def repeats(trial: TrialHistory) -> tuple[list[str], list[str]]:
    """The steps that fired again: those that the witness saw stored, and the others."""
    if (state := witnessed(trial)) is None:
        return [], []
    steps = sorted({effect.step for effect, n in trial.applied_per_effect().items() if n > 1})
    finished = [step for step in steps if step in state.done or state.status == "finished"]
    return finished, [step for step in steps if step not in finished]


def _most_per_step(trials: Sequence[Sequence[Emission]]) -> dict[str, int]:
    most: dict[str, int] = {}
    for emissions in trials:
        for effect, count in Counter(emission.effect for emission in emissions).items():
            most[effect.step] = max(most.get(effect.step, 0), count)
    return most


def _recovery_ms(trial: TrialHistory) -> float | None:
    """From the fault until a reply first says that the run has finished."""
    ends = [
        call.ended_ns - fault.at_ns
        for fault in trial.faults[:1]
        for call in trial.calls
        if call.state and call.state.status == "finished" and call.ended_ns > fault.at_ns
    ]
    return min(ends) / 1e6 if ends else None


def fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    states = [state for trial in trials if (state := witnessed(trial))]
    took_ms = [ms for trial in trials if (ms := _recovery_ms(trial)) is not None]
    dues = {due.step: 0 for trial in trials for due in trial.dues}
    return {
        "applied": dues | _most_per_step([[e for e in t.emissions if e.applied] for t in trials]),
        "attempts": dues | _most_per_step([trial.emissions for trial in trials]),
        "dropped_attempts": sum(not e.applied for trial in trials for e in trial.emissions),
        "found": dict(Counter(state.status for state in states)),
        "durable": sorted(set.intersection(*(set(s.done) for s in states))) if states else [],
        "repeated_finished": sum(bool(repeats(trial)[0]) for trial in trials),
        "repeated_in_flight": sum(bool(repeats(trial)[1]) for trial in trials),
        "recovery_p50_ms": median(took_ms) if took_ms else None,
    }


def count(cells: Sequence[Row], *wanted: str) -> int:
    return sum(cell["outcomes"].get(outcome, 0) for cell in cells for outcome in wanted)


def arm_sentences(summary: Summary, cells: Sequence[Row], noun: str, keys: Sequence[str]) -> str:
    """One sentence for each gate, and for each value of those `keys` that vary."""
    varied = [key for key in ("subject", *keys) if key in summary["axes"]]
    sentences = []
    # The first sentence is the report's headline, which must not be a pass if an arm failed.
    groups = grouped(cells, ["gate", *varied]).items()
    for (gate, *values), arm in sorted(groups, key=lambda group: not count(group[1], *VIOLATIONS)):
        detail = ", ".join(f"{key} {value}" for key, value in zip(varied, values, strict=True))
        name = gate_phrase(gate).capitalize() + (f" ({detail})" if detail else "")
        sentences.append(f"{name}, {_tally(arm, noun)}.")
    return " ".join(sentences)


def _tally(cells: Sequence[Row], noun: str) -> str:
    total = count(cells, *(outcome for outcome in Outcome if outcome != Outcome.VOID))
    phrases = {
        Outcome.DUPLICATED: "repeated an effect",
        Outcome.WRONG_ANSWER: "changed an answer",
        Outcome.LOST: "lost a request or an effect",
        Outcome.STRANDED: "stranded the run",
        Outcome.IN_DOUBT: "held the run for an operator",
    }
    parts = [(n, phrase) for outcome, phrase in phrases.items() if (n := count(cells, outcome))]
    if not count(cells, *VIOLATIONS):
        told = f"none of {total} {noun} repeated, lost or stranded anything"
        told += "".join(f", and {n} {phrase}" for n, phrase in parts)
    else:
        told = " and ".join(
            f"{n} {phrase}" if place else f"{n} of {total} {noun} {phrase}"
            for place, (n, phrase) in enumerate(parts)
        )
    if dropped := sum(cell["dropped_attempts"] for cell in cells):
        told += f"; the sink dropped {dropped} repeated attempt{'s' * (dropped > 1)}"
    return told


def arms(summary: Summary, cells: Sequence[Row], within: Collection[str]) -> dict[str, list[Row]]:
    """The cells under the label of their arm: all the keys that vary, but for those `within` it."""
    keys = [key for key in summary["axes"] if key not in within] or ["gate"]
    return {arm_label(arm[0], keys): arm for arm in grouped(cells, keys).values()}


def worst(cell: Row) -> str:
    """The gravest outcome that counts."""
    return next((name for name in cell["outcomes"] if name != Outcome.VOID), Outcome.VOID.value)


def once_note(cells: Sequence[Row]) -> str:
    bundled = [c for c in cells if c["gate"] == "resumegate" and ".py" not in c["subject"]]
    return f" {ONCE_NOTE}" if bundled else ""


def firings(cell: Row) -> str:
    """The steps that did not fire exactly once, as in "pay ×2" or "pay ×1 of 2 attempts"."""
    return ", ".join(
        f"{step} ×{applied}" + (f" of {attempts} attempts" if attempts != applied else "")
        for step, applied in cell["applied"].items()
        if (applied, attempts := cell["attempts"][step]) != (1, 1)
    )


def recovery_time(cell: Row) -> str:
    return "" if cell["recovery_p50_ms"] is None else f"{cell['recovery_p50_ms']:.0f} ms"


COLUMNS = (
    Column("fired", lambda cell: firings(cell) or "each once"),
    Column("recovery", recovery_time),
)
