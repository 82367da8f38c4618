"""What a probe's protocol works with: workers on its workflow, and the moves that probes share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from resumebench.analysis.history import Due, State
from resumebench.orchestrator.lab.cell import Cell
from resumebench.orchestrator.lab.crew import Crew, open_crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.orchestrator.workflow.client import APPROVE, REJECT, Client
from resumebench.scenarios.subjects.abilities import WORKFLOWS, Abilities
from resumebench.scenarios.subjects.interface import Unsupported

RACE_NODE_MS = 250  # long enough for racers to meet on a busy machine

C = TypeVar("C", bound=Cell)


def abilities_of(lab: Lab, cell: Cell, trial: Trial) -> tuple[Abilities, frozenset[str]]:
    """What the subject declares, and its methods. Asked in a crew of its own, so that the worker
    stays warm whatever becomes of the trial."""
    crew = Crew(lab, cell, trial)
    try:
        worker = crew.worker("declarer")
        worker.enlist(None)  # the question is no part of the history
        if "abilities" in worker.methods:
            return Abilities(**worker.call("abilities").value()), worker.methods
        return Abilities(lacks={"question_ids": "the subject declares none"}), worker.methods
    finally:
        crew.disband(sound=True)


def require_workflow(abilities: Abilities, workflow: str) -> None:
    if workflow in WORKFLOWS and workflow not in abilities.workflows:
        lack = f"the subject has no workflow with {WORKFLOWS[workflow]}"
        raise Unsupported(abilities.lacks.get(workflow, lack))


@dataclass(frozen=True)
class Stage:
    cell: Cell
    crew: Crew
    trial: Trial
    options: Mapping[str, Any]

    def worker(self, role: str, host: int = 0, fresh: bool = False) -> Worker:
        return self.crew.worker(role, host, fresh=fresh, options=self.options)

    def racers(self, count: int) -> list[Worker]:
        racers = self.crew.workers("racer", count, options=self.options)
        for racer in racers:
            racer.node_ms = max(racer.node_ms, RACE_NODE_MS)
        return racers

    def new_run(self, *steps: str, **answers: Any) -> str:
        """A run that calls for s1, these other steps, and these steps with these answers."""
        run = self.trial.new_run()
        for step in ("s1", *steps):
            self.trial.expect(Due(run=run, step=step))
        for step, answer in answers.items():
            self.trial.expect(Due(run=run, step=step, answers=(answer,)))
        return run

    def finish(self, worker: Worker, run: str, rejected: Collection[str] = ()) -> None:
        """As a careful client, who approves every question but these."""

        def answer_to(state: State, number: int) -> bool:
            return REJECT if state.questions[0] in rejected else APPROVE

        Client(self.trial, run, answer_to, self.cell.lease_s).finish([worker])

    def borrow(
        self, protocol: Callable[[C, Crew, Trial], None], kind: type[C], **keys: Any
    ) -> None:
        """Conduct another kind's protocol within this trial, on this cell's arm."""
        cell = kind(**{**self.cell.model_dump(include=set(Cell.model_fields)), **keys})
        with open_crew(self.crew.lab, cell, self.trial) as crew:
            protocol(cell, crew, self.trial)
