"""Kind `race`: several racers answer one parked question at about the same instant."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from resumebench.analysis.stats.window_model import offsets_ms
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab.calls import gather
from resumebench.orchestrator.lab.cell import MOST_RACERS, Cell, Milliseconds
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.orchestrator.workflow import client
from resumebench.orchestrator.workflow.client import APPROVE, REJECT

# With a shorter node the window is mostly processor time, which neighbouring trials would stretch.
_STEADY_NODE_MS = 50
_RESUME_MS = 4  # a rough figure, used only to plan


class RaceCell(Cell):
    jitter_ms: Milliseconds = 0
    racers: Annotated[int, Field(ge=1, le=MOST_RACERS)] = 4
    answers: Literal["same", "conflicting"] = "same"
    racers_as: Literal["processes", "threads"] = "processes"
    answer_by: Literal["thread", "ticket"] = "thread"
    saver: Literal["sync", "async"] = "sync"

    def options(self) -> dict[str, Any]:
        return {**super().options(), "saver": self.saver}

    def unsupported(self) -> str | None:
        if self.answer_by == "ticket" and not parse_subject(self.subject).entry.question_ids:
            return f"an answer to {self.subject} cannot name its question"
        return super().unsupported()

    def asleep_ms(self) -> float:
        return self.node_ms + self.jitter_ms / 2 if self.node_ms >= _STEADY_NODE_MS else 0

    def busy_ms(self) -> float:
        waiting_ms = self.node_ms + self.jitter_ms / 2 - self.asleep_ms()
        return _RESUME_MS * (self.racers + 1) + waiting_ms


def race(cell: RaceCell, crew: Crew, trial: Trial) -> None:
    """Park one run, then have every racer answer it at its own offset."""
    parker = crew.worker("parker")
    if cell.racers_as == "threads":
        racers = [crew.worker("racer")] * cell.racers
    else:
        racers = crew.workers("racer", cell.racers)
    conflicting = cell.answers == "conflicting"
    answers = [REJECT if conflicting and n % 2 else APPROVE for n in range(cell.racers)]
    offsets = offsets_ms(trial.seed, trial.rep, cell.racers, cell.jitter_ms)
    contest(cell, crew, trial, parker, racers, answers, offsets, cell.answer_by == "ticket")


def contest(
    cell: Cell,
    crew: Crew,
    trial: Trial,
    parker: Worker,
    racers: Sequence[Worker],
    answers: Sequence[Any],
    offsets_ms: Sequence[float],
    by_ticket: bool = False,
) -> str:
    """One race over a new run, whose id it returns. The parker never races, so the racers can
    know of the run only through the store."""
    run = trial.new_run()
    trial.expect_workflow(run, cell.options()["workflow"], dict.fromkeys(answers))
    question = parker.start(run).question()
    release_ns = crew.next_instant(len(racers))
    gather(
        racer.resume(run, question if by_ticket else None, answer, at_ns=release_ns + int(ms * 1e6))
        for racer, answer, ms in zip(racers, answers, offsets_ms, strict=True)
    )
    state = parker.inspect(run).wait().state
    if state is None or state.status != "finished":
        client.finish(racers[0], trial, run, answers[0], cell.lease_s)
    return run


KIND = Kind(RaceCell, race)
