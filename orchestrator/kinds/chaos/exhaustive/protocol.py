"""The exhaustive search: each order is a trial of its own, and the history keeps one of them."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.exhaustive import FREEZE, KILL, Searched
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.points import Point
from resumebench.analysis.rules.table import judge
from resumebench.orchestrator.faults.table import FAULTS
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.exhaustive.knowledge import Knowledge
from resumebench.orchestrator.kinds.chaos.exhaustive.moves import Move
from resumebench.orchestrator.kinds.chaos.exhaustive.orders import Order, Orders
from resumebench.orchestrator.kinds.chaos.exhaustive.racers import Habits, Racers
from resumebench.orchestrator.lab import Arm, Crew, Lab, Trial
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.programs.abilities import lack
from resumebench.scenarios.subjects.interface import Unsupported

_PROGRESS_S = 15
_MOVES = {"kill": KILL, "freeze": FREEZE}
_FAULTS = {"SIGKILL": "kill", "SIGSTOP": "freeze", "lease ran out": "freeze"}


def exhaustive_search(cell: ChaosCell, crew: Crew, trial: Trial) -> None:
    """Stops at the first order that fails, which new workers then run again for the history."""
    search = _Search(cell, crew.lab, crew.arm)
    _run_order(search.run(), search.habits, cell, crew, trial)


def only_its_order(recorded: TrialHistory) -> Callable[[ChaosCell, Crew, Trial], None] | None:
    searched = Search.of(recorded).searched
    return partial(_run_order, searched, Habits(searched.parker_races)) if searched else None


def _run_order(
    searched: Searched, habits: Habits, cell: ChaosCell, crew: Crew, trial: Trial
) -> None:
    trial.note(Search(searched=searched))
    racers = Racers(crew, cell, searched.question, habits, fresh=True)
    order = [Move(*move) for move in searched.order]
    Orders(Knowledge(False, racers.leases), ()).play(racers, order)
    racers.finish()


@dataclass
class _Search:
    cell: ChaosCell
    lab: Lab
    arm: Arm
    habits: Habits = field(default_factory=Habits)
    leases: str | None = None
    run_so_far: set[tuple[int, Order]] = field(default_factory=set)
    points: dict[str, None] = field(default_factory=dict)
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)
    said_s: float = field(default_factory=time.monotonic)

    def run(self) -> Searched:
        self.lab.progress("searching every order, until one fails")
        questions = self._count_questions()
        faults = [
            f
            for f in self.cell.exhaustive_faults()
            if not lack(self.arm, FAULTS[f].example().needs)
        ]
        until_s, ending = time.monotonic() + self.cell.duration_s, dict[str, object]()
        for question in range(questions):
            if ending := self._search(question, [_MOVES[fault] for fault in faults], until_s):
                break
        found = {
            "interleavings": len(self.run_so_far),
            "questions": questions,
            "faults": faults,
            "points": list(self.points),
            "pairs": [(*pair, count) for pair, count in self.pairs.items()],
            "parker_races": self.habits.parker_races,
        }
        return Searched.model_validate(found | ending)

    def _search(self, question: int, faults: list[str], until_s: float) -> dict[str, object]:
        """What ended it early, if anything did."""
        orders = Orders(Knowledge(not self.habits.parker_races, self.leases), faults)
        for beginning in orders.to_run():
            if time.monotonic() > until_s:
                limit = f"{self.cell.duration_s:g} s (the key duration_s)"
                return {"short": f"orders were left after {limit}"}
            order, history = self._play(orders, question, beginning)
            if time.monotonic() > self.said_s + _PROGRESS_S:
                self.said_s = time.monotonic()
                self.lab.progress(f"searching: {counted(len(self.run_so_far), 'order')} run")
            if (found := judge(history)).outcome in VIOLATIONS:
                return {"failed": found.evidence, "question": question, "order": order}
        if unsteady := orders.knowledge.unsteady:
            return {"short": f"the same steps had different results: {unsteady}"}
        return {}

    def _play(self, orders: Orders, question: int, beginning: Order) -> tuple[Order, TrialHistory]:
        def protocol(crew: Crew) -> Order:
            racers = Racers(crew, self.cell, question, self.habits)
            made = orders.play(racers, beginning)
            racers.finish()
            return made

        history, order = dry_run(self.lab, self.arm, protocol)
        if (question, order) not in self.run_so_far:
            self.run_so_far.add((question, order))
            paused = (Point.parse(move.step) for move in order if not move.step.startswith("("))
            self.points |= dict.fromkeys(str(point._replace(passage=1)) for point in paused)
            struck = (fault for fault in history.faults if fault.name in _FAULTS)
            self.pairs.update((_FAULTS[f.name], f.detail["point"] or "waiting") for f in struck)
        return order, history

    def _count_questions(self) -> int:
        """Also finds out whether the subject says what it touches, and who runs its effects."""

        def one_racer(crew: Crew) -> None:
            racers = Racers(crew, self.cell, 0, Habits())
            racers.send_unpaused()
            self.leases, self.habits.parker_races = racers.leases, racers.parker_acted

        if not (questions := len(self.cell.workflow_in(self.lab).answers)):
            raise Unsupported("the racers answer a question, and this workflow asks none")
        dry_run(self.lab, self.arm, one_racer)
        return questions
