"""What an order is made of, and what the search needs of whoever carries one out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from resumebench.analysis.kinds.chaos.exhaustive import FREEZE, KILL

FAULTS = (KILL, FREEZE)


class Move(NamedTuple):
    racer: int  # 0 or 1
    step: str


class Stance(NamedTuple):
    """A racer at rest. One that has not ended and stands nowhere is waiting for something."""

    standing: frozenset[str] = frozenset()  # a point for each thread that is paused
    ended: bool = False


class Touch(NamedTuple):
    """One atomic operation. A write tells its racer only whether it was refused."""

    how: Literal["read", "wrote", "refused"]
    tables: frozenset[str]


@dataclass(frozen=True)
class Passed:
    """What came of a move."""

    stances: Sequence[Stance]
    # All that the step did outside its racer. None if that is unknown: it commutes with nothing.
    touches: tuple[Touch, ...] | None = None
    fired: bool = False  # an effect


class Mover(Protocol):
    """Two racers, neither of which has been sent its request yet."""

    def take(self, move: Move, expected: Sequence[Stance | None]) -> Passed:
        """Make the move, and wait until both racers are at rest: as expected, if that is known."""
