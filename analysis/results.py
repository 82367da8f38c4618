"""The results of a run: a row for each cell, and a summary. A kind subclasses both."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic_core import to_jsonable_python

from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.labels import counted, gate_phrase, settings_label
from resumebench.analysis.measures import Requests
from resumebench.analysis.outcomes import VIOLATIONS, Outcome, Verdict, tally
from resumebench.analysis.rules import table as rules
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.run import FORMAT, Run
from resumebench.analysis.trials import Trials

T = TypeVar("T")
R = TypeVar("R", bound="Row", covariant=True)


class Key(Generic[T]):
    """A key of the scenario, as a typed attribute of a row."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, row: "Row", owner: type) -> T:
        return cast(T, row.keys[self._name])


@dataclass(eq=False)
class Row:
    """The results of one cell."""

    subject, backend, gate, node_ms = Key[str](), Key[str](), Key[str](), Key[float]()
    number: int
    keys: Mapping[str, Any]  # with the gate under the name that is shown
    gates: Sequence[str]  # that of each cell of the run
    recorded: Trials = field(repr=False)
    valid: Trials = field(repr=False)  # neither void nor unsupported
    judged: Mapping[str, list[Judgement]] = field(repr=False)  # by trial, gravest first
    outcomes: Counter[Outcome]  # gravest first
    verdict: Verdict
    evidence: str
    sample_trial: str | None  # the one most worth looking at
    tested_trials: int
    violation_rate_ci: tuple[float, float] | None
    replaced_void_trials: int = field(init=False)

    def add_figures(self) -> None:
        """Each attribute that a kind sets here is written to summary.json under its name."""

    @property
    def trials(self) -> int:
        return self.outcomes.total()

    @property
    def worst(self) -> Outcome:
        """The gravest outcome that counts."""
        return next((found for found in self.outcomes if found != Outcome.VOID), Outcome.VOID)

    @property
    def violating(self) -> Trials:
        return self.valid.where(lambda trial: self.judged[trial][0].outcome in VIOLATIONS)

    @property
    def broken_rules(self) -> Counter[str]:
        """By name, the number of trials that broke it."""
        broken = ([j.rule for j in self.judged[line.id] if j.rule] for line in self.violating.lines)
        names = ({rule.name: 0 for rule in some if rule.outcome in VIOLATIONS} for some in broken)
        return Counter(name for some in names for name in some)

    @property
    def over_http(self) -> bool:
        """Whether the history has HTTP requests. What lies behind those is not recorded."""
        return any(Requests.of(trial).requests is not None for trial in self.valid[:1])

    @property
    def guard(self) -> str:
        """Such as "behind resumegate". Whatever guards an HTTP endpoint is its own."""
        return f"with {self.subject}" if self.over_http else gate_phrase(self.gate)

    def framework(self) -> str:
        return self.subject.split()[0].partition("==")[0]

    def label(self, keys: Sequence[str]) -> str:
        return settings_label({key: self.keys[key] for key in keys})

    def outcomes_of_runs(self) -> Counter[Outcome]:
        trials = (rules.by_run(self.judged[line.id]) for line in self.valid.lines)
        return tally(run.outcome for runs in trials for run in runs.values())

    def as_json(self, keys: Mapping[str, Any], blanks: Mapping[str, Any]) -> dict[str, Any]:
        """A field that is a record is spread out: `p50.ms` is written as `p50_ms`."""
        written = {"cell": self.number, **keys, "trials": self.trials}
        for name, value in list(vars(self).items())[_FIRST_WRITTEN:]:
            plain = to_jsonable_python(value, fallback=lambda table: table.to_dict("records"))
            parts = {f"_{k}": v for k, v in plain.items()} if is_dataclass(value) else {"": plain}
            written |= {name + suffix: part for suffix, part in parts.items()}
            written |= blanks if name == "violation_rate_ci" and not self.valid else {}
        return written | {"rules": dict(self.broken_rules)}


_FIRST_WRITTEN = [own.name for own in fields(Row)].index("outcomes")


class Summary(Generic[R]):
    """The results of a run. A kind's subclass says how to get them from its trials."""

    row: type[R]
    columns: Mapping[str, Callable[[R], str]]  # by title, for the terminal and the report
    untested = ""  # what an inconclusive cell lacked, when no trial was `tested`
    blanks: Mapping[str, Any] = {}  # if `row` needs a valid trial: the fields of a cell with none
    continuable = True  # whether `--continue` can complete a run of it
    timed = True  # whether its figures depend on the hardware
    points_at_code = False  # whether its rows' judgements keep their emissions, which take memory

    def __init__(self, run: Run, cells: Sequence[Row], warnings: Iterable[str] = ()) -> None:
        self.run, self.cells, self.warnings = run, cells, list(warnings)
        self.by_hardware: Mapping[str, Summary[Row]] = {}  # if its trials ran on several
        own = dict.fromkeys(run.manifest.gate_keys, "gate")  # its name has those that vary
        self.axes = list({own.get(key, key): 0 for key in run.manifest.axes()})
        self.add_figures()
        self.warnings += self.own_warnings()

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        """Whether the trial put the subject to the test. `held` needs one that did."""
        return True

    @staticmethod
    def evidence(trial: TrialHistory, found: list[Judgement]) -> str:
        """The gravest judgement, in the kind's words."""
        return found[0].evidence

    @classmethod
    def judgements(cls, trial: TrialHistory) -> list[Judgement]:
        first, *others = found = rules.judgements(trial)
        if first.outcome != Outcome.VOID:
            first = first._replace(evidence=cls.evidence(trial, found))
        return [first, *others]

    @classmethod
    def judge(cls, trial: TrialHistory) -> Judgement:
        return cls.judgements(trial)[0]

    @staticmethod
    def as_shown(trial: TrialHistory) -> TrialHistory:
        """For a timeline."""
        return trial

    def add_figures(self) -> None:
        """Those that need several cells. It sets attributes of the rows, or of the summary."""

    def own_warnings(self) -> Iterable[str]:
        return ()

    def sentences(self) -> Iterable[str]:
        """The result in plain words. The first is the report's headline."""
        raise NotImplementedError

    def verdicts(self) -> set[Verdict]:
        """Those that decide the exit status."""
        return {cell.verdict for cell in self.cells}

    def afterword(self, folder: Path) -> Iterable[str]:
        """What the terminal prints after the conclusion."""
        return ()

    @property
    def conclusion(self) -> str:
        return " ".join(filter(None, self.sentences())) or "No trial gave a result."

    @property
    def detailed(self) -> list[R]:
        """The cells with the kind's own fields: all of them, unless the kind has `blanks`."""
        return [cell for cell in self.cells if isinstance(cell, self.row)]

    @property
    def measured(self) -> list[R]:
        return [cell for cell in self.detailed if cell.valid]

    def axes_but(self, *keys: str) -> list[str]:
        return [key for key in self.axes if key not in keys]

    def columns_of(self, cell: Row) -> list[str]:
        return [show(cast(R, cell)) if cell.valid else "" for show in self.columns.values()]

    def violations(self) -> str:
        """For a result about cost, which must not pass over work that was done wrongly."""
        broken = with_verdict(self.cells, Verdict.VIOLATED)
        share = f"{len(broken):,} of {counted(len(self.cells), 'cell')}"
        return f"Resuming went wrong in {share}: {broken[0].evidence}." if broken else ""

    def as_json(self) -> dict[str, Any]:
        """What summary.json holds. Users read it, so no field ever goes."""
        manifest, own = self.run.manifest, dict(vars(self))
        del own["run"], own["cells"], own["axes"], own["by_hardware"]
        cells = [c.as_json(manifest.keys_of(c.number), self.blanks) for c in self.cells]
        if parts := self.by_hardware:
            own["by_hardware"] = {name: part.as_json()["cells"] for name, part in parts.items()}
            for number, cell in enumerate(cells):
                cell["hardware"] = "; ".join(n for n in parts if parts[n].cells[number].valid)
        return {
            "format": FORMAT,
            **{name: getattr(manifest, name) for name in ("kind", "name", "reps", "seed")},
            "keys": list(manifest.first_cell()),
            "axes": [key for key in manifest.axes() if key in (*self.axes, *manifest.gate_keys)],
            "cells": cells,
            **to_jsonable_python(own),
            "finding": self.conclusion,
        }


def grouped(cells: Iterable[R], keys: Sequence[str]) -> dict[tuple[Any, ...], list[R]]:
    return group_by(cells, lambda cell: tuple(cell.keys[key] for key in keys))


def failures_first(arms: Iterable[list[R]]) -> list[list[R]]:
    """The first sentence is the report's headline, which must not be a pass if an arm failed."""
    return sorted(arms, key=lambda arm: not count(arm, *VIOLATIONS))


def count(cells: Iterable[Row], *wanted: Outcome) -> int:
    return sum(cell.outcomes[outcome] for cell in cells for outcome in wanted)


def with_verdict(cells: Iterable[R], *wanted: Verdict) -> list[R]:
    return [cell for cell in cells if cell.verdict in wanted]


def abridged(cells: Sequence[R], most: int) -> list[R]:
    """At most that many cells, in their order, spread evenly within each verdict. A rare verdict
    keeps all of its cells, so that one violation among thousands is never the one left out."""
    by_verdict = group_by(cells, lambda cell: cell.verdict)
    kept: list[R] = []
    for place, same in enumerate(sorted(by_verdict.values(), key=len)):
        share = min(len(same), (most - len(kept)) // (len(by_verdict) - place))
        kept += [same[n * len(same) // share] for n in range(share)]
    return sorted(kept, key=lambda cell: cell.number)
