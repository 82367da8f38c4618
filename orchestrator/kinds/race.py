"""Kind `race`: several racers answer one parked question at about the same instant."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.measures import Check, Disturbances
from resumebench.analysis.schedule import MOST_RACERS, Racer, Schedule, Step
from resumebench.analysis.stats.window_model import offsets_ms, papers_offsets_ms
from resumebench.orchestrator.kinds.kind import Kind, Protocol
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.programs.cell import Milliseconds, SaverKeys
from resumebench.orchestrator.schedules.interpreter import follow

# With a shorter node the window is mostly processor time, which neighbouring trials would stretch.
_STEADY_NODE_MS = 50
_STEADY_JITTER_MS = 1000  # racers this far apart seldom meet, however the window is stretched
_RESUME_MS = 4  # a rough figure, used only to plan


class RaceCell(SaverKeys):
    jitter_ms: Milliseconds = 0
    racers: Annotated[int, Field(ge=1, le=MOST_RACERS)] = 4
    answers: Literal["same", "conflicting"] = "same"
    racers_as: Literal["processes", "threads"] = "processes"
    answer_by: Literal["thread", "ticket"] = "thread"

    def unsupported(self) -> str | None:
        if self.answer_by == "ticket" and not self.program.entry.question_ids:
            return f"an answer to {self.subject} cannot name its question"
        return super().unsupported()

    def asleep_ms(self) -> float:
        steady = self.node_ms >= _STEADY_NODE_MS or self.jitter_ms >= _STEADY_JITTER_MS
        return self.node_ms + self.jitter_ms / 2 if steady else 0

    def busy_workers(self) -> int:
        return self.racers

    def busy_ms(self) -> float:
        waiting_ms = self.node_ms + self.jitter_ms / 2 - self.asleep_ms()
        return _RESUME_MS * (self.racers + 1) + waiting_ms


def race(cell: RaceCell, crew: Crew, trial: Trial, offsets: Sequence[float] = ()) -> None:
    """Park one run, then have every racer answer it at its own offset."""
    contested = cell.answers == "conflicting" and cell.racers > 1
    workflow = cell.workflow_in(crew.lab)
    workflow = workflow.contested() if contested else workflow
    offsets = offsets or offsets_ms(trial.seed, trial.rep, cell.racers, cell.jitter_ms)
    racers = tuple(
        Racer(after_ms=ms, opposes=contested and n % 2 == 1) for n, ms in enumerate(offsets)
    )
    threads, bare = cell.racers_as == "threads", cell.answer_by == "thread"
    step = Step(request=workflow.approved_request(), racers=racers, threads=threads, bare=bare)
    trial.note(Check(questions=workflow.counted_questions))
    follow(Schedule.of(step, finish="in place"), crew, workflow)


def _as_it_ran(recorded: TrialHistory) -> Protocol[RaceCell]:
    """With the recorded offsets, since a seed gave other ones in earlier releases."""

    def again(cell: RaceCell, crew: Crew, trial: Trial) -> None:
        offsets = []
        if schedule := Disturbances.of(recorded).schedule:
            offsets = [racer.after_ms for racer in Schedule(**schedule).runs[0][0].racers]
        elif recorded.calls_as(Role.RACER):  # from before a race noted its schedule
            offsets = papers_offsets_ms(trial.seed, trial.rep, cell.racers, cell.jitter_ms)
        race(cell, crew, trial, offsets)

    return again


KIND = Kind(RaceCell, race, replay=_as_it_ran)
