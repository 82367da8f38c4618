"""What a search keeps under a trial's `measures`: its schedule, and what that was shrunk to."""

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.exhaustive import Searched
from resumebench.analysis.measures import Disturbances, Written
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.points import Point
from resumebench.analysis.schedule import Schedule

_TELLING_MISSES = 5  # fewer may be chance


class Shrunk(Written):
    """The smallest schedule that was seen to fail as the trial did."""

    schedule: Schedule
    outcome: Outcome
    evidence: str
    sentences: tuple[str, ...]  # for a bug report, in order
    reproduced: int = 0
    tries: int = 0  # of this schedule, after it was chosen
    ended: str = ""  # why a smaller one may exist
    file: str = ""  # in the run folder, for `replay`
    trial: TrialHistory | None = None  # one in which it failed

    @property
    def how_often(self) -> str:
        return f", in {self.reproduced} of {self.tries} tries" if self.tries else ""


class Search(Disturbances):
    asked_for: list[str] = []  # the faults that were named
    points: list[str] = []
    left_out: dict[str, str] = {}  # the faults of "all" that do not fit, each with the reason
    stopped_at: str = ""  # the run that failed, or seemed stuck
    shrunk: Shrunk | None = None
    searched: Searched | None = None  # of an exhaustive search


def reached_an_effect(trial: TrialHistory) -> bool:
    """False if faults kept missing the effects, as when requests are too slow to get there."""
    steps = {due.step for due in trial.dues}
    aimed = [one for one in Search.of(trial).taken if Point.parse(one.at).name in steps]
    return len(aimed) < _TELLING_MISSES or not all(one.missed for one in aimed)


def schedule_of(trial: TrialHistory) -> Schedule:
    return Schedule.model_validate(Disturbances.of(trial).schedule)
