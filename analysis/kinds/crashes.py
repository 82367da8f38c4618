"""What kills and faults share: the checker, and the account of what was stored and repeated."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from resumebench.analysis import outcomes
from resumebench.analysis.history import Call, Emission, Role, RunStatus, State, TrialHistory
from resumebench.analysis.labels import arm_label, gate_phrase
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, gravest
from resumebench.analysis.reading import R, Row, Summary, count, grouped
from resumebench.analysis.stats.intervals import median_of

ONCE_NOTE = (
    "Behind resumegate the bundled workflows are written as its manual advises: each effect is "
    "inside once(), with idempotent=True for an idempotent sink, and the steps are replay_safe."
)
_PLAIN_NOTE = "resumegate-plain is the same gate before the unchanged workflow, like for like."


@dataclass(frozen=True)
class CrashRow(Row):
    applied: dict[str, int]  # by step, the most in any trial
    attempts: dict[str, int]  # with those that an idempotent sink dropped
    dropped_attempts: int
    found: dict[RunStatus, int]  # trials, by what the witness read
    durable: list[str]  # the steps that were stored in every trial
    repeated_finished: int
    repeated_in_flight: int
    recovery_p50_ms: float | None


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
    return next((call.state for call in trial.calls if call.role == Role.WITNESS), None)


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
        for effect, times in Counter(emission.effect for emission in emissions).items():
            most[effect.step] = max(most.get(effect.step, 0), times)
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


def row(cell: Row) -> CrashRow:
    trials = cell.valid
    states = [state for trial in trials if (state := witnessed(trial))]
    dues = {due.step: 0 for trial in trials for due in trial.dues}
    return CrashRow(
        **vars(cell),
        applied=dues | _most_per_step([[e for e in t.emissions if e.applied] for t in trials]),
        attempts=dues | _most_per_step([trial.emissions for trial in trials]),
        dropped_attempts=sum(not e.applied for trial in trials for e in trial.emissions),
        found=dict(Counter(state.status for state in states)),
        durable=sorted(set.intersection(*(set(s.done) for s in states))) if states else [],
        repeated_finished=sum(bool(repeats(trial)[0]) for trial in trials),
        repeated_in_flight=sum(bool(repeats(trial)[1]) for trial in trials),
        recovery_p50_ms=median_of([ms for t in trials if (ms := _recovery_ms(t)) is not None]),
    )


def arm_sentences(axes: list[str], cells: Sequence[CrashRow], noun: str, *keys: str) -> str:
    """One sentence for each gate, and for each value of those `keys` that vary."""
    varied = [key for key in ("subject", *keys) if key in axes]
    sentences = []
    # The first sentence is the report's headline, which must not be a pass if an arm failed.
    groups = grouped(cells, ["gate", *varied]).items()
    for (gate, *values), arm in sorted(groups, key=lambda group: not count(group[1], *VIOLATIONS)):
        detail = ", ".join(f"{key} {value}" for key, value in zip(varied, values, strict=True))
        name = gate_phrase(gate).capitalize() + (f" ({detail})" if detail else "")
        sentences.append(f"{name}, {_tally(arm, noun)}.")
    return " ".join(sentences)


def _tally(cells: Sequence[CrashRow], noun: str) -> str:
    total = sum(len(cell.valid) for cell in cells)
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
    if dropped := sum(cell.dropped_attempts for cell in cells):
        told += f"; the sink dropped {dropped} repeated attempt{'s' * (dropped > 1)}"
    return told


def arms(summary: Summary[R], cells: Sequence[R], within: Sequence[str]) -> dict[str, list[R]]:
    """The cells under the label of their arm: all the keys that vary, but for those `within` it."""
    keys = summary.axes_but(*within) or ["gate"]
    return {arm_label(arm[0], keys): arm for arm in grouped(cells, keys).values()}


def once_note(cells: Sequence[Row]) -> str:
    bundled = [c for c in cells if c.gate == "resumegate" and ".py" not in c.subject]
    plain = any(cell.gate == "resumegate-plain" for cell in cells)
    return f" {ONCE_NOTE}" * bool(bundled) + f" {_PLAIN_NOTE}" * plain


def firings(cell: CrashRow) -> str:
    """The steps that did not fire exactly once, as in "pay ×2" or "pay ×1 of 2 attempts"."""
    return ", ".join(
        f"{step} ×{applied}" + (f" of {attempts} attempts" if attempts != applied else "")
        for step, applied in cell.applied.items()
        if (applied, attempts := cell.attempts[step]) != (1, 1)
    )


COLUMNS: dict[str, Callable[[CrashRow], str]] = {
    "fired": lambda cell: firings(cell) or "each once",
    "recovery": lambda cell: "" if (ms := cell.recovery_p50_ms) is None else f"{ms:.0f} ms",
}
