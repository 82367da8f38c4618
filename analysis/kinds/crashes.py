"""What kills and faults share: the account of what was stored, repeated and recovered."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from resumebench.analysis.history import Emission, Role, TrialHistory
from resumebench.analysis.labels import capital, counted
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.results import Row, Summary, count, failures_first, grouped
from resumebench.analysis.rules.effects import repeated_steps
from resumebench.analysis.rules.run_history import runs_of
from resumebench.analysis.stats.intervals import median_of

_ONCE_NOTE = (
    "Behind resumegate the bundled workflows are written as its manual advises: each effect is "
    "inside once(), with idempotent=True for an idempotent sink, and the steps are replay_safe."
)
_PLAIN_NOTE = "resumegate-plain is the same gate before the unchanged workflow."
_ENDINGS = {
    Outcome.DUPLICATED: "repeated an effect",
    Outcome.WRONG_ANSWER: "changed an answer",
    Outcome.LOST: "lost a request or an effect",
    Outcome.STRANDED: "stranded the run",
    Outcome.PROPERTY_VIOLATED: "broke another rule",
    Outcome.IN_DOUBT: "left the run in doubt for an operator",
}


def repeats(trial: TrialHistory) -> tuple[list[str], list[str]]:
    """Of its first run's steps that fired again, those that were stored and those in flight."""
    return next(map(repeated_steps, runs_of(trial)), ([], []))


class RepeatsRow(Row):
    def count_repeats(self) -> None:
        found = [repeats(trial) for trial in self.valid if trial.calls_as(Role.WITNESS)]
        self.repeated_finished = sum(bool(stored) for stored, _ in found)
        self.repeated_in_flight = sum(bool(in_flight) for _, in_flight in found)


class CrashRow(RepeatsRow):
    def add_figures(self) -> None:
        none, applied, attempts = dict[str, int](), Counter[str](), Counter[str]()
        dropped, states, recoveries_ms = 0, list[tuple[str, tuple[str, ...]]](), list[float]()
        for trial in self.valid:
            none |= {due.step: 0 for due in trial.dues}
            applied |= _most(e for e in trial.emissions if e.applied)
            attempts |= _most(trial.emissions)
            dropped += sum(not emission.applied for emission in trial.emissions)
            first_look = trial.calls_as(Role.WITNESS)[:1]
            states += [(call.state.status, call.state.done) for call in first_look if call.state]
            recoveries_ms += filter(None, [_recovery_ms(trial)])
        # By step, the most in any trial. Attempts include those that an idempotent sink dropped.
        self.applied, self.attempts = none | applied, none | attempts
        self.dropped_attempts = dropped
        self.found = Counter(status for status, _ in states)
        stored = [set(done) for done in {done for _, done in states}]
        self.durable = sorted(set.intersection(*stored)) if stored else []
        self.count_repeats()
        self.recovery_p50_ms = median_of(recoveries_ms)

    def firings(self) -> str:
        """The steps that did not fire exactly once, as in "pay ×2" or "pay ×1 of 2 attempts"."""
        return ", ".join(
            f"{step} ×{applied}" + (f" of {attempts} attempts" if attempts != applied else "")
            for step, applied in self.applied.items()
            if (applied, attempts := self.attempts[step]) != (1, 1)
        )


C = TypeVar("C", bound=CrashRow, covariant=True)
COLUMNS: dict[str, Callable[[CrashRow], str]] = {
    "fired": lambda cell: cell.firings() or "each once",
    "recovery": lambda cell: "" if (ms := cell.recovery_p50_ms) is None else f"{ms:.0f} ms",
}


class CrashSummary(Summary[C]):
    within_an_arm: Sequence[str]  # keys

    def arms(self, cells: Sequence[C]) -> dict[str, list[C]]:
        keys = self.axes_but(*self.within_an_arm) or ["gate"]
        return {arm[0].label(keys): arm for arm in grouped(cells, keys).values()}

    def arm_sentences(self, cells: Sequence[C], noun: str) -> Iterator[str]:
        varied = [key for key in ("subject", "durability", "recovery", "sink") if key in self.axes]
        for arm in failures_first(grouped(cells, ["gate", *varied]).values()):
            detail = ", ".join(f"{key} {arm[0].keys[key]}" for key in varied)
            name = capital(arm[0].guard) + (f" ({detail})" if detail else "")
            yield f"{name}, {_tally(arm, noun)}."


def repeated_effects(cells: Sequence[Row]) -> Counter[str]:
    """By step, the number of trials in which its effect was applied more than once."""
    most = (_most(e for e in t.emissions if e.applied) for c in cells for t in c.violating)
    return Counter(step for steps in most for step, times in steps.items() if times > 1)


def _most(emissions: Iterable[Emission]) -> Counter[str]:
    """By step, how often its most repeated effect fired."""
    most = Counter[str]()
    for effect, times in Counter(emission.effect for emission in emissions).items():
        most[effect.step] = max(most[effect.step], times)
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


def _tally(cells: Sequence[CrashRow], noun: str) -> str:
    total = f"of {sum(len(cell.valid) for cell in cells)} {noun}"
    which = ", ".join(f"{step} in {n}" for step, n in repeated_effects(cells).most_common())
    details = {Outcome.DUPLICATED: f" ({which})" if which else ""}
    parts = [
        f"{n} {what}{details.get(outcome, '')}"
        for outcome, what in _ENDINGS.items()
        if (n := count(cells, outcome))
    ]
    if count(cells, *VIOLATIONS):
        told = " and ".join(parts).replace(" ", f" {total} ", 1)
    else:
        told = ", and ".join([f"none {total} repeated, lost or stranded anything", *parts])
    dropped = sum(cell.dropped_attempts for cell in cells)
    return told + (f"; the sink dropped {counted(dropped, 'repeated attempt')}" if dropped else "")


def once_note(cells: Sequence[Row]) -> str:
    bundled = [c for c in cells if c.gate == "resumegate" and not re.search(r"\.py|:", c.subject)]
    plain = any(cell.gate == "resumegate-plain" for cell in cells)
    return f" {_ONCE_NOTE}" * bool(bundled) + f" {_PLAIN_NOTE}" * plain
