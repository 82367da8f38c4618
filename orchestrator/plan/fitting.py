"""Fits a bundled scenario, which is written for LangGraph, to the subject that a user names."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING

from resumebench.orchestrator.lab import Cell
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.scenarios.subjects.catalog import SUBJECTS
from resumebench.scenarios.subjects.options import USUAL

if TYPE_CHECKING:
    from resumebench.orchestrator.plan.scenario import Scenario


def fitted(scenario: "Scenario", chosen: Collection[str]) -> "Scenario":
    """A gate, backend or option that the subject lacks gives way to the usual one. What the user
    has `chosen` stays, and is reported as unsupported."""
    if "subject" not in chosen:
        return scenario
    cells = (
        cell.model_copy(update={k: v for k, v in _usual(cell).items() if k not in chosen})
        for cell in scenario.cells
    )
    return dataclasses.replace(scenario, cells=tuple(dict.fromkeys(cells)))


def _usual(cell: Cell) -> dict[str, object]:
    entry = parse_subject(cell.subject).entry
    if entry is SUBJECTS["langgraph"]:
        return {}
    fields = type(cell).model_fields
    usual: dict[str, object] = {key: fields[key].default for key in USUAL if key in fields}
    backend = cell.backend if cell.backend in entry.backends else entry.backends[0]
    # Only opening it would tell whether a subject of the user's own has a gate.
    gate = cell.gate if entry in SUBJECTS.values() and cell.gate in entry.gates else "none"
    return {**usual, "gate": gate, "backend": backend}
