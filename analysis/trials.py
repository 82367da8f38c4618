"""A sequence of trials that stays small, however long the run.

A parsed trial takes about ten times the memory of its line of history, and a compressed line a
quarter. So a trial may be kept compressed, and is then parsed each time that it is read. Go through
a cell's trials one at a time, and keep the figures rather than the records.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, overload

from resumebench.analysis.history import TrialHistory, trial_id


class Line(NamedTuple):
    """One line of a history."""

    cell: int
    rep: int
    kept: TrialHistory | bytes

    @classmethod
    def of(cls, trial: TrialHistory) -> "Line":
        return cls(trial.cell, trial.rep, trial)

    def compressed(self, text: bytes) -> "Line":
        return self._replace(kept=zlib.compress(text, 1))

    @property
    def id(self) -> str:
        return trial_id(self.cell, self.rep)

    def read(self) -> TrialHistory:
        if isinstance(self.kept, bytes):
            return TrialHistory.model_validate_json(zlib.decompress(self.kept))
        return self.kept


class Trials(Sequence[TrialHistory]):
    def __init__(self, lines: Iterable[Line] = ()) -> None:
        self.lines = list(lines)

    @classmethod
    def of(cls, trials: Iterable[TrialHistory]) -> "Trials":
        return trials if isinstance(trials, Trials) else cls(map(Line.of, trials))

    def where(self, wanted: Callable[[str], bool]) -> "Trials":
        """Those whose id is wanted. It parses none."""
        return Trials(line for line in self.lines if wanted(line.id))

    def named(self, wanted: str | None) -> TrialHistory | None:
        return next((line.read() for line in self.lines if line.id == wanted), None)

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[TrialHistory]:
        return map(Line.read, self.lines)

    @overload
    def __getitem__(self, place: int) -> TrialHistory: ...
    @overload
    def __getitem__(self, place: slice) -> "Trials": ...
    def __getitem__(self, place: int | slice) -> "TrialHistory | Trials":
        return Trials(self.lines[place]) if isinstance(place, slice) else self.lines[place].read()
