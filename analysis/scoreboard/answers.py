"""What a scoreboard is made of: the trials of one row, and the answers read from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from resumebench.analysis.history import Record, TrialHistory
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.rules.rule import Judgement


class Finding(StrEnum):
    YES = "yes"
    NO = "no"
    IN_DOUBT = "in_doubt"  # until an operator finished the run
    MEASURED = "measured"
    UNTESTED = "untested"
    UNSUPPORTED = "unsupported"


class Evidence(Record):
    experiment: str  # the run folder
    cell: int
    trial: str


@dataclass(frozen=True)
class Answer:
    finding: Finding
    text: str  # the few words in the table
    detail: str  # what the trial shows, or why there is none
    tally: str = ""
    evidence: Evidence | None = None
    documented: str | None = None  # where the framework describes this behaviour


@dataclass(frozen=True)
class Seen:
    """A valid trial."""

    experiment: str
    cell: Row
    trial: TrialHistory
    tested: bool  # by the rule of its kind, such as that the racers overlapped

    @property
    def found(self) -> list[Judgement]:
        return self.cell.judged[self.trial.id]

    def has(self, outcome: Outcome) -> bool:
        return any(judgement.outcome == outcome for judgement in self.found)

    @property
    def evidence(self) -> Evidence:
        return Evidence(experiment=self.experiment, cell=self.cell.number, trial=self.trial.id)


@dataclass(frozen=True)
class Trials:
    """What a question rests on."""

    seen: Sequence[Seen] = ()
    gap: Answer | None = None  # why they cannot support a "no"


def untested(why: str) -> Answer:
    return Answer(Finding.UNTESTED, "untested", why)


def unsupported(why: str) -> Answer:
    return Answer(Finding.UNSUPPORTED, "unsupported", why)


@dataclass(frozen=True)
class Arm:
    """One subject with one gate, in every experiment."""

    subject: str
    gate: str
    summaries: Mapping[str, Summary[Row]]
    missing: Mapping[str, str]  # why an experiment did not run, or not to its end

    def trials(self, experiment: str, wanted: Callable[[Row], bool] = lambda cell: True) -> Trials:
        summary = self.summaries.get(experiment)
        every = summary.cells if summary else ()
        cells = [c for c in every if (c.subject, c.gate) == (self.subject, self.gate) and wanted(c)]
        if not (summary and cells):
            return Trials(gap=untested(self.missing.get(experiment, "it was not run")))
        seen = [Seen(experiment, c, t, summary.tested(t)) for c in cells for t in c.valid]
        return Trials(seen, _gap(summary, cells))


def _gap(summary: Summary[Row], cells: Sequence[Row]) -> Answer | None:
    manifest = summary.run.manifest
    if not (runnable := [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED]):
        return unsupported(cells[0].evidence)
    if manifest.strays:
        return untested("an effect fired when no trial was under way to count it")
    for cell in runnable:
        if cell.verdict == Verdict.INCONCLUSIVE:
            return untested(cell.evidence)
        if len(cell.valid) < manifest.reps:
            return untested("some of its trials were void or not run; --continue repeats them")
    return None
