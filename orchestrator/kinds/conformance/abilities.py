"""Asks a subject what it can do, beyond the five calls."""

from resumebench.orchestrator.lab import Crew
from resumebench.scenarios.subjects.abilities import WORKFLOWS, Abilities
from resumebench.scenarios.subjects.interface import Unsupported


def abilities_of(asking: Crew) -> tuple[Abilities, frozenset[str]]:
    """What the subject declares, and its methods. Asked in a crew of its own, so that the worker
    stays warm whatever becomes of the trial."""
    crew = Crew(asking.lab, asking.arm, asking.trial)
    try:
        worker = crew.worker("declarer")
        worker.assign(None)  # the question is no part of the history
        if "abilities" in worker.methods:
            return Abilities(**worker.call("abilities").value()), worker.methods
        return Abilities(lacks={"question_ids": "the subject declares none"}), worker.methods
    finally:
        crew.close(sound=True)


def require_workflow(abilities: Abilities, workflow: str) -> None:
    if workflow in WORKFLOWS and workflow not in abilities.workflows:
        lack = f"the subject has no workflow with {WORKFLOWS[workflow]}"
        raise Unsupported(abilities.lacks.get(workflow, lack))
