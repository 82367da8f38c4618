"""Kind `race`: several racers answer one parked question at about the same instant."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from resumebench.analysis.history import Role
from resumebench.analysis.stats.window_model import offsets_ms
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.kinds.measured_service import MeasuredService, TakesAService
from resumebench.orchestrator.lab import Crew, Trial, Worker
from resumebench.orchestrator.lab.cell import MOST_RACERS, Milliseconds
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.orchestrator.workflow import answers
from resumebench.orchestrator.workflow.bundled import APPROVE, REJECT, Bundled
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.interface import APPROVED_STEP

# With a shorter node the window is mostly processor time, which neighbouring trials would stretch.
_STEADY_NODE_MS = 50
_STEADY_JITTER_MS = 1000  # racers this far apart seldom meet, however the window is stretched
_RESUME_MS = 4  # a rough figure, used only to plan


class RaceCell(TakesAService):
    not_for_a_service = ("answers", "racers_as", "answer_by", "saver")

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
        if self.is_service():
            return 0  # its trials share the replicas, and so never run side by side
        steady = self.node_ms >= _STEADY_NODE_MS or self.jitter_ms >= _STEADY_JITTER_MS
        return self.node_ms + self.jitter_ms / 2 if steady else 0

    def busy_ms(self) -> float:
        waiting_ms = self.node_ms + self.jitter_ms / 2 - self.asleep_ms()
        return _RESUME_MS * (self.racers + 1) + waiting_ms


def race(cell: RaceCell, crew: Crew, trial: Trial) -> None:
    """Park one run, then have every racer answer it at its own offset."""
    parker = crew.worker("parker")
    if cell.racers_as == "threads":
        workers = [crew.worker(Role.RACER)] * cell.racers
    else:
        workers = crew.workers(Role.RACER, cell.racers)
    conflicting = cell.answers == "conflicting"
    given = [REJECT if conflicting and n % 2 else APPROVE for n in range(cell.racers)]
    offsets = offsets_ms(trial.seed, trial.rep, cell.racers, cell.jitter_ms)
    racers = list(map(answers.Racer, workers, given, offsets))
    if cell.is_service():
        MeasuredService.of(crew).race(parker, racers)
    else:
        race_new_run(crew, parker, racers, cell.answer_by == "ticket")


def race_new_run(
    crew: Crew, parker: Worker, racers: Sequence[answers.Racer], by_ticket: bool = False
) -> str:
    """One race over a new run of the approval workflow, whose id it returns."""
    given = list(dict.fromkeys(racer.answer for racer in racers))
    client = Client.begin(crew, Bundled(answered={APPROVED_STEP: given}))
    answers.race(client, parker, client.park(parker), racers, by_ticket=by_ticket)
    return client.run


KIND = Kind(RaceCell, race)
