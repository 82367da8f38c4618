"""Kind `window`: stagger two racers by a measured gap, and search for the widest at which both
still emit. One trial is one whole search."""

from resumebench.analysis.history import Role
from resumebench.analysis.measures import Check
from resumebench.analysis.schedule import Racer, Schedule, Step
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.schedules.dedicated import Dedicated
from resumebench.orchestrator.schedules.interpreter import Interpreter
from resumebench.orchestrator.workflow.client import Client

_RESOLUTION_MS = 0.25
_FIRST_STRIDE_MS = 2.0
_MOST_RACES = 24
_TRIES_AT_NO_GAP = 3


class WindowCell(Cell):
    def busy_ms(self) -> float:
        return 8 * (self.node_ms + 15)


def window(cell: WindowCell, crew: Crew, trial: Trial) -> None:
    workflow = cell.workflow_in(crew.lab)
    trial.note(Check(questions=workflow.counted_questions))

    def staggered(gap_ms: float) -> list[Step]:
        racers = (Racer(), Racer(after_ms=gap_ms))
        return [Step(request=workflow.approved_request(), racers=racers, bare=True)]

    pool = Dedicated(crew, Schedule.of(finish="in place"), staggered(0))  # for all of its races

    def both_emit(gap_ms: float) -> bool:
        Interpreter(client := Client.begin(crew, workflow), pool).follow(staggered(gap_ms))
        crew.settle()  # a queue may have a racer's answer still
        return len(trial.so_far(client.run).approved_emissions()) > 1

    if not any(both_emit(0) for _ in range(_TRIES_AT_NO_GAP)):
        return
    # The search knows nothing of node_ms: it starts from how long a resume was seen to take.
    inside_ms = 0.0
    outside_ms = max(c.ended_ns - c.began_ns for c in trial.calls if c.role == Role.RACER) / 1e6
    for _ in range(_MOST_RACES // 4):
        if not both_emit(outside_ms):
            break
        inside_ms, outside_ms = outside_ms, 2 * outside_ms
    # Step down in doubling strides until one lands inside, which turns into plain bisection.
    for tries in range(_MOST_RACES):
        if outside_ms - inside_ms <= _RESOLUTION_MS:
            break
        gap_ms = max(outside_ms - _FIRST_STRIDE_MS * 2**tries, (inside_ms + outside_ms) / 2)
        if both_emit(gap_ms):
            inside_ms = gap_ms
        else:
            outside_ms = gap_ms


KIND = Kind(WindowCell, window, default_reps=5)
