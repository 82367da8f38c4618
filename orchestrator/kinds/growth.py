"""Kind `growth`: one chat in an empty store, timed at every turn and weighed as it grows."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from resumebench.analysis.history import Due
from resumebench.analysis.measures import Growth
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.kinds.overhead import STOPWATCH, speaks_sql
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.programs.bundled import APPROVE
from resumebench.orchestrator.programs.cell import Cell, Seconds
from resumebench.scenarios.subjects.interface import APPROVED_STEP

_MOST_BYTES = 2_000_000_000
_WEIGHINGS = 12
_TURN_MS = 8  # a rough figure, used only to plan


class GrowthCell(Cell):
    lease_s: Seconds = 30  # as deployed: nothing is killed here
    turns: Annotated[int, Field(ge=4, le=5000)] = 64
    message_bytes: Annotated[int, Field(ge=1, le=10_000_000)] = 1000
    threads_per_day: Annotated[int, Field(ge=1, le=10**9)] = 1000

    @model_validator(mode="after")
    def _fits_on_a_disk(self) -> Self:
        if (worst := self.turns**2 * self.message_bytes // 2) > _MOST_BYTES:
            raise ValueError(
                f"{self.turns:,} turns of {self.message_bytes:,} message_bytes could store "
                f"{worst / 1e9:,.1f} GB in a trial; the limit is {_MOST_BYTES / 1e9:g} GB."
            )
        return self

    def module(self) -> str:
        return STOPWATCH

    def options(self) -> dict[str, Any]:
        chat = self.model_dump(include={"turns", "message_bytes"})
        return {**super().options(), **chat, "subject_module": self.program.entry.chat}

    def unsupported(self) -> str | None:
        if not self.program.entry.chat:
            return f"no chat workflow is written for {self.subject}"
        if not speaks_sql(self.backend):
            return "growth weighs tables, so it needs sqlite or postgres"
        return super().unsupported()

    def busy_ms(self) -> float:
        return self.turns * (_TURN_MS + self.node_ms)


def growth(cell: GrowthCell, crew: Crew, trial: Trial) -> None:
    crew.use_own_store()
    worker, run = crew.worker("client"), trial.new_run()
    # Evenly spaced on the logarithmic axis along which the exponent is fitted.
    weighed_turns = {round(cell.turns ** (n / _WEIGHINGS)) for n in range(_WEIGHINGS + 1)}
    empty, questions = worker.call("weigh").value(), worker.start(run).state().questions
    step_us: list[int] = []
    weighings: list[Any] = []
    for turn in range(1, cell.turns + 1):
        trial.expect(Due(run=run, step=APPROVED_STEP, item=str(turn), answers=(APPROVE,)))
        step = worker.call("time_resumes", runs=[run], questions=questions, answer=APPROVE).value()
        if step["errors"]:
            raise worker.process.failure(f"failed in turn {turn}: {step['errors'][0]}")
        questions = step["questions"]
        step_us += step["us"]
        if turn in weighed_turns:
            weighings.append({"turn": turn, **worker.call("weigh").value()})
    worker.inspect(run).wait()
    trial.note(Growth(empty=empty, step_us=step_us, weighings=weighings))
    # Their records would only repeat the measures.
    trial.calls[:] = [call for call in trial.calls if call.run]


KIND = Kind(GrowthCell, growth, default_reps=3)
