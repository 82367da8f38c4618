"""What the orders run so far tell of all others. Pure.

A racer's *view* is all that it can know: its steps, and what each of them found. A table's
*version* is the writes that it has had, each with its writer's view. Two orders that end in the
same views and versions differ only in steps that commute. Both are kept as numbers.

A racer that has the same view and finds the same versions does the same, so most steps need to be
run only once. A step whose touches are unknown is taken to read and write everything, and to be
noticed by the other racer. Nothing is then skipped but the mirror image of an order.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from resumebench.analysis.kinds.chaos.exhaustive import KILL, SEND
from resumebench.orchestrator.kinds.chaos.exhaustive.moves import (
    FAULTS,
    Move,
    Passed,
    Stance,
    Touch,
)

ENDED = 0
_EVERYTHING = ""  # as a table


class State(NamedTuple):
    views: tuple[int, int]
    versions: frozenset[tuple[str, int]] = frozenset()


class Knowledge:
    def __init__(self, alike: bool, leases: str | None) -> None:
        """`alike` racers can stand in for each other. `leases` is the table that has those, if
        it is known: then a fault does nothing to the store but end a lease."""
        self.leases = leases
        self.revised = 0  # how often something turned out otherwise than it had been seen to
        self.unsteady = ""  # the first thing that had been seen, and did not happen again
        self._numbers: dict[Hashable, int] = {"ended": ENDED}
        self.start = State((self._number("start"), self._number("start" if alike else "other")))
        self._stances = {view: Stance(frozenset([SEND])) for view in self.start.views}
        self._stances[ENDED] = Stance(ended=True)
        self._writers: set[int] = set()
        self._tables: defaultdict[tuple[int, str], set[frozenset[str] | None]] = defaultdict(set)
        self._touches: dict[Hashable, tuple[Touch, ...] | None] = {}

    def stance(self, state: State, racer: int) -> Stance:
        return self._stances[state.views[racer]]

    def has_written(self, state: State, racer: int) -> bool:
        return state.views[racer] in self._writers

    def after(self, state: State, move: Move) -> State | None:
        """None if only running it can tell."""
        following = self._foreseen(state, move)
        if following and all(view in self._stances for view in following.views):
            return self._without_the_ended(following)
        return None

    def expected(self, state: State, move: Move) -> list[Stance | None]:
        following = self._foreseen(state, move)
        return [self._stances.get(view) for view in following.views] if following else [None, None]

    def learn(self, state: State, move: Move, passed: Passed) -> State:
        if not self._only_ends_a_lease(move):
            touches = passed.touches
            tables = None if touches is None else frozenset().union(*(t.tables for t in touches))
            foreseen = self._foreseen(state, move)
            if foreseen and foreseen != self._apply(state, move, touches):
                self._note(f'"{move.step}" did not do what it had done before')
            self._tables[state.views[move.racer], move.step].add(tables)
            self._touches.setdefault(self._case(state, move, tables), touches)
        following = self._foreseen(state, move)
        assert following
        for view, stance in zip(following.views, passed.stances, strict=True):
            known = self._stances.setdefault(view, stance)
            if missing := sorted(known.standing - stance.standing):
                self._note(f'a racer did not come to "{missing[0]}" as it had before')
            elif known.ended and not stance.ended:
                self._note(f'a racer did not end after "{move.step}" as it had before')
            elif known != stance:  # it was looked at too early
                self._stances[view] = stance
                self.revised += 1
        return self._without_the_ended(following)

    def _note(self, difference: str) -> None:
        self.unsteady = self.unsteady or difference

    def _only_ends_a_lease(self, move: Move) -> bool:
        return move.step in FAULTS and self.leases is not None

    def _foreseen(self, state: State, move: Move) -> State | None:
        if self._only_ends_a_lease(move):
            return self._with_fault(state, move)
        for tables in self._tables.get((state.views[move.racer], move.step), ()):
            if (case := self._case(state, move, tables)) in self._touches:
                return self._apply(state, move, self._touches[case])
        return None

    def _case(self, state: State, move: Move, tables: frozenset[str] | None) -> Hashable:
        """All that can bear on what the step does."""
        view, other = state.views[move.racer], state.views[1 - move.racer]
        if tables is None:
            return view, move.step, other, state.versions
        return view, move.step, tables, _of(state.versions, tables)

    def _apply(self, state: State, move: Move, touches: tuple[Touch, ...] | None) -> State:
        before, other = state.views[move.racer], state.views[1 - move.racer]
        if touches is None:
            view = self._number(self._case(state, move, None))
            other = other and self._number(("beside", view))
            self._writers |= {view, other} - {ENDED}
            return State(_placed(move, view, other), frozenset([(_EVERYTHING, view)]))
        read = (table for touch in touches if touch.how == "read" for table in touch.tables)
        view = self._number((before, move.step, touches, _of(state.versions, read)))
        written = {table for touch in touches if touch.how == "wrote" for table in touch.tables}
        if written or before in self._writers:
            self._writers.add(view)
        return State(_placed(move, view, other), self._written(state, written, view))

    def _with_fault(self, state: State, move: Move) -> State:
        assert self.leases is not None
        view, other = state.views[move.racer], state.views[1 - move.racer]
        lapsed = [self.leases] if view in self._writers else []  # it takes a write to get a lease
        views = _placed(move, ENDED if move.step == KILL else view, other)
        return State(views, self._written(state, lapsed, self._number("lapse")))

    def _written(self, state: State, tables: Iterable[str], by: int) -> frozenset[tuple[str, int]]:
        versions = dict(state.versions)
        for table in tables:
            versions[table] = self._number(("write", versions.get(table), by))
        return frozenset(versions.items())

    def _without_the_ended(self, state: State) -> State:
        """What a racer knew bears on nothing once it has ended."""
        first, second = (ENDED if self._stances[view].ended else view for view in state.views)
        return state._replace(views=(first, second))

    def _number(self, thing: Hashable) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))


def _of(versions: frozenset[tuple[str, int]], tables: Iterable[str]) -> frozenset[tuple[str, int]]:
    wanted = {_EVERYTHING, *tables}
    return frozenset(version for version in versions if version[0] in wanted)


def _placed(move: Move, own: int, other: int) -> tuple[int, int]:
    return (other, own) if move.racer else (own, other)
