"""The order of a run's trials, and which of them run side by side."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from dataclasses import dataclass

from resumebench.errors import HostLost
from resumebench.orchestrator.kinds.kind import TrialResult
from resumebench.orchestrator.lab.calls import threads
from resumebench.orchestrator.programs.cell import Cell

_SLEEPER_MS = 200
_MOST_LANES = 16
_MOST_QUEUEING = 64
_MOST_TRIES_IN_VAIN = 2
_SHARE_OF_CORES = 0.25
_TOLERATED_LATENESS = 0.05  # of the time that the trial sleeps


@dataclass(frozen=True)
class Slot:
    index: int
    cell: Cell
    rep: int

    def expected_ms(self) -> float:
        return self.cell.asleep_ms() + self.cell.busy_ms()


def plan(cells: Sequence[Cell], reps: int, seed: int) -> list[Slot]:
    """Round after round over all cells, each shuffled, so that drift falls on every arm alike."""
    shuffler, numbered = random.Random(seed), list(enumerate(cells))
    slots = [
        Slot(index, cell, rep)
        for rep in range(reps)
        for index, cell in shuffler.sample(numbered, len(numbered))
    ]
    return sorted(slots, key=lambda slot: not slot.cell.runs_first())


def sleeps(cell: Cell) -> bool:
    return cell.isolation == "warm" and cell.asleep_ms() >= _SLEEPER_MS


def by_company(slots: Sequence[Slot]) -> tuple[list[Slot], list[Slot], list[Slot]]:
    """Those that run alone, `overlapping`, and `side_by_side`. Trials that share a user's
    database have no company."""
    alone, untimed, sleepers = list[Slot](), list[Slot](), list[Slot]()
    cells = {slot.index: slot.cell for slot in slots}
    apart = {index for index, cell in cells.items() if "own stores" in cell.arm().abilities}
    queueing = {index for index, cell in cells.items() if _queues(cell)}
    for slot in slots:
        if slot.index in apart | queueing and slot.cell.may_overlap():
            untimed.append(slot)
        else:
            (sleepers if slot.index in apart and sleeps(slot.cell) else alone).append(slot)
    return alone, untimed, sleepers


def overlapping(
    slots: Sequence[Slot], lanes: int, run: Callable[[Slot], TrialResult]
) -> Iterator[tuple[Slot, TrialResult]]:
    """The longest go first, so that no lane has one left when the others are done. The trials of a
    service all begin, and queue for its deployments, each of which serves one at a time."""
    if slots and all(_queues(slot.cell) for slot in slots):
        lanes = _MOST_QUEUEING
    with threads(lanes) as pool:
        longest_first = sorted(slots, key=Slot.expected_ms, reverse=True)
        running = {pool.submit(run, slot): slot for slot in longest_first}
        for future in as_completed(running):
            yield running.pop(future), future.result()


def _queues(cell: Cell) -> bool:
    return "deployments" in cell.arm().abilities


def side_by_side(
    slots: Sequence[Slot],
    cores: int,
    run: Callable[[Slot], TrialResult],
    wanted: Callable[[Slot], bool],
) -> Iterator[tuple[Slot, TrialResult]]:
    """Run trials that mostly sleep in lanes: one more after a punctual trial, half as many after
    a late one, and never more than a quarter of the cores' worth of work."""
    waiting, lanes = deque(slots), 2
    running: dict[Future[TrialResult], Slot] = {}

    def fits(slot: Slot) -> bool:
        load = sum(s.cell.busy_ms() / s.expected_ms() for s in [slot, *running.values()])
        return not running or (len(running) < lanes and load <= _SHARE_OF_CORES * cores)

    with threads(_MOST_LANES) as pool:
        while waiting or running:
            while waiting and fits(waiting[0]):
                if wanted(slot := waiting.popleft()):
                    running[pool.submit(run, slot)] = slot
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, result = running.pop(future), future.result()
                late = _was_late(slot, result)
                lanes = max(1, lanes // 2) if late else min(_MOST_LANES, lanes + 1)
                yield slot, result


def with_second_tries(
    results: Iterable[tuple[Slot, TrialResult]], again: Callable[[Slot, TrialResult], TrialResult]
) -> Iterator[tuple[Slot, TrialResult]]:
    """A trial that was void in company may only have lacked a core. It is run again when the
    others are over, until that has twice been in vain."""
    void, in_vain = [], 0
    for slot, result in results:
        if result.history.void and not isinstance(result.failure, HostLost):
            void.append((slot, result))
        else:
            yield slot, result
    for slot, result in void:
        if in_vain < _MOST_TRIES_IN_VAIN:
            result = again(slot, result)
            in_vain += bool(result.history.void)
        yield slot, result


def _was_late(slot: Slot, result: TrialResult) -> bool:
    tolerated_ns = _TOLERATED_LATENESS * slot.cell.asleep_ms() * 1e6
    calls = result.history.calls
    return any(c.due_ns is not None and c.began_ns - c.due_ns > tolerated_ns for c in calls)
