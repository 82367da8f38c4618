"""Keeps count of a run's trials as they end, and gives up the cells that cannot work."""

from collections import Counter
from collections.abc import Callable

from resumebench.orchestrator.kinds.kind import TrialResult
from resumebench.orchestrator.plan.slots import Slot

_FAILURES_PER_CELL = 2  # in a row, after which the cell's other trials would only fail too


class Tally:
    def __init__(self, finished: Callable[[float], None]) -> None:
        self.failures: dict[int, str] = {}  # how the instrument first failed, by cell
        self._finished = finished
        self._given_up = set[int]()
        self._in_a_row: Counter[int] = Counter()

    def wanted(self, slot: Slot) -> bool:
        """One that is not is counted as finished."""
        if slot.index in self._given_up:
            self._finished(slot.expected_ms())
        return slot.index not in self._given_up

    def add(self, slot: Slot, result: TrialResult) -> None:
        self._finished(slot.expected_ms())
        if result.failure:
            self.failures.setdefault(slot.index, f"trial {result.history.id}: {result.failure}")
        self._in_a_row[slot.index] = self._in_a_row[slot.index] + 1 if result.failure else 0
        if result.history.unsupported or self._in_a_row[slot.index] >= _FAILURES_PER_CELL:
            self._given_up.add(slot.index)
