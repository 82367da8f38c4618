"""What an exhaustive search keeps under a trial's `measures`, and how that is put into words."""

import itertools
from collections.abc import Iterator, Sequence

from resumebench.analysis.history import Record
from resumebench.analysis.labels import counted
from resumebench.analysis.points import Point

# Any other step is a point at which the racer stands.
SEND = "(send)"
KILL = "(kill)"
FREEZE = "(freeze)"  # for longer than a lease, and until its next step
RUN_ON = "(run on)"  # nobody can do more than poll, so nobody is paused any more


class Searched(Record):
    """The trial itself is a run of `order`: the one that failed, or else the plainest."""

    interleavings: int
    questions: int = 1
    faults: tuple[str, ...] = ()  # of which an order had at most one
    points: tuple[str, ...] = ()  # at which a racer was paused
    pairs: tuple[tuple[str, str, int], ...] = ()  # a fault, a point, and in how many orders
    short: str = ""  # why orders are left that nothing is known of
    failed: str = ""  # how, in the search
    question: int = 0
    parker_races: bool = False
    order: tuple[tuple[int, str], ...] = ()  # a racer, and its step

    def bound(self) -> str:
        where = "the question" if self.questions == 1 else f"each of {self.questions} questions"
        faults = f"at most one {' or '.join(self.faults)}" if self.faults else "no fault"
        paused = f"paused at {counted(len(self.points), 'point')}"
        return f"two racers at {where}, {paused}, with {faults}"

    def doubt(self) -> str:
        """Why a trial that did not fail is no pass."""
        if self.failed:
            return f"in one order {self.failed}, but not when new workers ran that order again"
        return self.short and f"{self.short}; {counted(self.interleavings, 'order')} had passed"

    def sentences(self) -> list[str]:
        """The order in few steps, for a bug report."""
        asks = f"its question {self.question + 1}" if self.questions > 1 else "its question"
        told = [f"Start a run, and take it to {asks}.", *_turns(self.order)]
        if any(step == KILL for _, step in self.order):
            told.append("A client goes on with the run in another worker.")
        return told


def _turns(order: Sequence[tuple[int, str]]) -> Iterator[str]:
    done = 0
    for (racer, alone), turn in itertools.groupby(order, lambda move: (move[0], _alone(move[1]))):
        steps = [step for _, step in turn]
        done += len(steps)
        who, later = f"racer {racer + 1}", [step for r, step in order[done:] if r == racer]
        if alone:
            yield _ALONE[alone].format(who=who)
            continue
        names = [name for step in steps if (name := _name(step))]
        deeds = ["is sent the answer"] * (SEND in steps)
        deeds += [f"passes {', '.join(names)}"] if names else []
        at = next((step for step in later if not _alone(step)), "")
        if later:
            deeds.append(f'is paused at "{at}"' if at else "is paused")
        else:
            deeds.append("replies")
        listed = f"{', '.join(deeds[:-1])}, and {deeds[-1]}" if deeds[1:] else deeds[0]
        yield f"{who.capitalize()} {listed}."


_ALONE = {
    KILL: "Kill {who} with SIGKILL.",
    FREEZE: "Freeze {who} until its lease has run out.",
    RUN_ON: "Let both racers run on.",
}


def _alone(step: str) -> str:
    return step if step in _ALONE else ""


def _name(step: str) -> str:
    """An operation is named once, where it begins."""
    point = Point.parse(step)
    return "" if step == SEND or point.side == "after" else str(point._replace(side=None))
