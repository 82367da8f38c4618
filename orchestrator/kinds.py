"""The kinds of experiment. A new one is a module with a KIND, named after it, and a line here."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from resumebench.orchestrator.cell import Cell
    from resumebench.orchestrator.crew import Crew
    from resumebench.orchestrator.lab import Lab
    from resumebench.orchestrator.trial import Trial

KINDS = {
    "race": "several workers answer one approval at once",
    "window": "the widest gap at which two answers both fire",
    "kill": "a SIGKILL at a named point or a timed offset, then recovery",
    "fault": "frozen workers, and database and network faults",
    "overhead": "what a gate adds to latency",
    "load": "an approval service under open-loop load",
    "growth": "stored bytes and step latency as a run grows",
    "upgrade": "park under one version, resume under another",
    "conformance": "probes of the resume contract",
    "check": "probes of a workflow of the user's own",
}

C = TypeVar("C", bound="Cell")


@dataclass(frozen=True)
class Kind(Generic[C]):
    cell: type[C]
    # One trial. It records; it neither judges nor draws.
    protocol: Callable[[C, "Crew", "Trial"], None]
    # Replaces the scenario's cells with those to run, where that takes a dry run.
    expand: Callable[[Sequence[C], "Lab"], Sequence[C]] = lambda cells, lab: cells
    default_reps: int = 10
    # Tables of scenarios/paper/published/ that its report shows beside the measurements.
    cites: tuple[str, ...] = ()


def kind_named(name: str) -> Kind[Any]:
    kind: Kind[Any] = importlib.import_module(f"resumebench.orchestrator.{name}").KIND
    return kind
