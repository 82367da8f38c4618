"""Goes through every order, and says which of them have to be run. Pure.

An order has to be run if it holds a step whose result is not known yet, or if it leaves the store
and the effects as no other has. The plainest orders come first, so a failure is found small.
"""

import heapq
import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from resumebench.analysis.kinds.chaos.exhaustive import FREEZE, KILL, RUN_ON, SEND
from resumebench.analysis.points import Point
from resumebench.orchestrator.kinds.chaos.exhaustive.knowledge import ENDED, Knowledge, State
from resumebench.orchestrator.kinds.chaos.exhaustive.moves import FAULTS, Move, Mover

Order = tuple[Move, ...]

# A racer that does the same this often, with no effect and nobody else moving, is polling.
POLLING_ROUNDS = 12
MOST_MOVES = 2000


class Position(NamedTuple):
    state: State
    struck: bool = False  # the order has had its one fault
    last: Move = Move(0, SEND)


class Orders:
    def __init__(self, knowledge: Knowledge, faults: Collection[str]) -> None:
        self.knowledge = knowledge
        self._faults = [fault for fault in FAULTS if fault in faults]
        self._endings: set[Hashable] = set()
        self._polling: set[Hashable] = set()

    def to_run(self) -> Iterator[Order]:
        """How each begins. It has to be given to `play` before the next is asked for."""
        knowledge, revised = self.knowledge, -1
        while revised != knowledge.revised and not knowledge.unsteady:
            revised = knowledge.revised
            yield from self._sweep()

    def play(self, mover: Mover, beginning: Sequence[Move] = ()) -> Order:
        """Make these moves, and then the plainest ones until the order ends. Returns them all."""
        knowledge, made = self.knowledge, list[Move]()
        at = Position(knowledge.start)
        alone: list[tuple[str, State]] = []  # the last racer's steps, each with what it led to
        while choices := self._choices(at):
            move = beginning[len(made)] if len(made) < len(beginning) else choices[0]
            if not self._is_possible(at, move):
                break
            passed = mover.take(move, knowledge.expected(at.state, move))
            made.append(move)
            if passed.fired or move.racer != at.last.racer:
                alone = []
            at = _moved(at, move, knowledge.learn(at.state, move, passed))
            if len(made) == MOST_MOVES:
                knowledge.unsteady = f"an order had not ended after {MOST_MOVES:,} steps"
            if knowledge.unsteady:
                break
            alone.append((str(Point.parse(move.step)._replace(passage=1)), at.state))
            if (first := _first_round([step for step, _ in alone])) is not None:
                self._polling |= {_seen_by(move.racer, state) for _, state in alone[first:]}
        else:
            self._endings.add(at.state.versions)
        return tuple(made)

    def _sweep(self) -> Iterator[Order]:
        """Fewest departures from the plainest order first, and among those, no fault first."""
        knowledge, serial = self.knowledge, itertools.count()
        seen: set[Hashable] = set()
        queue: list[tuple[int, bool, int, Position, Order, Move]] = []

        def offer(cost: int, at: Position, order: Order) -> None:
            for place, move in enumerate(self._choices(at)):
                struck = at.struck or move.step in FAULTS
                heapq.heappush(queue, (cost + bool(place), struck, next(serial), at, order, move))

        offer(0, Position(knowledge.start), ())
        while queue and not knowledge.unsteady:
            cost, _, _, at, order, move = heapq.heappop(queue)
            if move not in self._choices(at):
                continue  # it has since turned out to be a poll
            order = (*order, move)
            if not knowledge.after(at.state, move):
                yield order
            if not (state := knowledge.after(at.state, move)):
                knowledge.unsteady = knowledge.unsteady or f'"{move.step}" could not be run again'
                return
            at = _moved(at, move, state)
            if (key := _key(at)) not in seen:
                seen.add(key)
                if state.views == (ENDED, ENDED) and state.versions not in self._endings:
                    yield order
                offer(cost, at, order)

    def _choices(self, at: Position) -> list[Move]:
        """The first is the plainest: whoever moved last goes on."""
        knowledge, state, last = self.knowledge, at.state, at.last
        racers = (
            [1 - last.racer, last.racer] if last.step in FAULTS else [last.racer, 1 - last.racer]
        )
        live = [racer for racer in racers if state.views[racer] != ENDED]
        steps = [
            Move(racer, step)
            for racer in live
            if _seen_by(racer, state) not in self._polling
            for step in sorted(knowledge.stance(state, racer).standing)
        ]
        if last.step == FREEZE:
            steps = [move for move in steps if move.racer != last.racer] or steps
        faults = [] if at.struck else [Move(r, fault) for fault in self._faults for r in live]
        faults = [move for move in faults if self._is_worth_it(state, move)]
        return (steps or [Move(racer, RUN_ON) for racer in live[:1]]) + faults

    def _is_worth_it(self, state: State, fault: Move) -> bool:
        standing = self.knowledge.stance(state, fault.racer).standing
        if SEND in standing or not self.knowledge.has_written(state, fault.racer):
            return fault.step == KILL and SEND not in standing
        return fault.step == KILL or (bool(standing) and ENDED not in state.views)

    def _is_possible(self, at: Position, move: Move) -> bool:
        stance = self.knowledge.stance(at.state, move.racer)
        return move.step in stance.standing or (move.step in (*FAULTS, RUN_ON) and not stance.ended)


def _moved(at: Position, move: Move, state: State) -> Position:
    return Position(state, at.struck or move.step in FAULTS, move)


def _key(at: Position) -> Hashable:
    """An order and its mirror image have the same."""
    frozen = at.state.views[at.last.racer] if at.last.step == FREEZE else None
    return tuple(sorted(at.state.views)), at.state.versions, at.struck, frozen


def _seen_by(racer: int, state: State) -> Hashable:
    return state.views[racer], state.versions


def _first_round(steps: Sequence[str]) -> int | None:
    """If the steps end in many rounds of the same: the place of the first round's last step."""
    for period in range(1, len(steps) // POLLING_ROUNDS + 1):
        rounds = steps[-period * POLLING_ROUNDS :]
        if rounds[period:] == rounds[:-period]:
            return len(steps) - len(rounds) + period - 1
    return None
