"""Kind `window`: stagger two racers by a measured gap, and search for the widest at which both
still emit. One trial is one whole search."""

from resumebench.analysis.history import Role
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.kinds.measured_service import MeasuredService, TakesAService
from resumebench.orchestrator.kinds.race import race_new_run
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.workflow.answers import Racer
from resumebench.orchestrator.workflow.bundled import APPROVE
from resumebench.scenarios.subjects.interface import APPROVED_STEP

_RESOLUTION_MS = 0.25
_FIRST_STRIDE_MS = 2.0
_MOST_RACES = 24
_TRIES_AT_NO_GAP = 3


class WindowCell(TakesAService):
    def busy_ms(self) -> float:
        return 8 * (self.node_ms + 15)


def window(cell: WindowCell, crew: Crew, trial: Trial) -> None:
    parker, (first, second) = crew.worker("parker"), crew.workers(Role.RACER, 2)
    service = MeasuredService.of(crew) if cell.is_service() else None

    def both_emit(gap_ms: float) -> bool:
        racers = [Racer(first, APPROVE), Racer(second, APPROVE, gap_ms)]
        if service:
            run = service.race(parker, racers)
            return [(e.step, e.item) for e in trial.emissions if e.run == run].count(
                service.approved
            ) > 1
        run = race_new_run(crew, parker, racers)
        return trial.fired(run).count(APPROVED_STEP) > 1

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
