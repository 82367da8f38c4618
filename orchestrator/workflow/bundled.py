"""What the kinds `kill` and `fault` share: their keys, and what they know of the workflow.

The protocols learn of the workflow only through the cell's methods, so that a subclass can put
another in its place.
"""

from typing import Any, Literal

from resumebench.analysis.history import Due, State
from resumebench.orchestrator.lab.cell import Cell
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.workflow.client import APPROVE, Client
from resumebench.scenarios.subjects.interface import APPROVED_STEP, STEPS_BEFORE_QUESTION


class CrashCell(Cell):
    # "tasks" is the pipeline without its question and payment, as in the paper's SIGKILL probes.
    workflow: Literal["approval", "pipeline", "tasks"] = "pipeline"
    api: Literal["graph", "functional"] = "graph"
    durability: Literal["default", "sync", "async", "exit"] = "default"
    sink: Literal["plain", "idempotent"] = "plain"

    def options(self) -> dict[str, Any]:
        """A key at its default is left out, so that any subject can run the cell."""
        options = {**super().options(), "workflow": self.workflow, "crashes": True}
        if self.workflow == "tasks":
            options |= {"workflow": "pipeline", "question": False}
        if self.api != "graph":
            options["api"] = self.api
        if self.durability != "default":
            options["durability"] = self.durability
        if self.idempotent_sink():
            options["idempotent"] = True
        return options

    def idempotent_sink(self) -> bool:
        return self.sink == "idempotent"

    def busy_ms(self) -> float:
        return 90

    def expect(self, trial: Trial, run: str) -> None:
        """Declare the effects that a run calls for."""
        if self.workflow == "tasks":
            for step in STEPS_BEFORE_QUESTION["pipeline"]:
                trial.expect(Due(run=run, step=step))
        else:
            trial.expect_workflow(run, self.workflow, [APPROVE])

    def answer(self, state: State, number: int) -> Any:
        """The answer to a parked run's first open question, which is its `number`th from 0."""
        return APPROVE

    def effect_step(self) -> str:
        """The step behind a question at whose effect faults are aimed."""
        return APPROVED_STEP

    def new_client(self, trial: Trial) -> Client:
        run = trial.new_run()
        self.expect(trial, run)
        return Client(trial, run, self.answer, self.lease_s)
