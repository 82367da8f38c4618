"""Opens one worker of each arm on every host, so that what cannot work fails before any trial."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from resumebench.errors import HostLost, InstrumentError
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.lab import Recipe
from resumebench.orchestrator.programs.cell import Cell
from resumebench.scenarios.subjects.interface import Unsupported

Problem = InstrumentError | Unsupported


@dataclass(frozen=True)
class Unrunnable:
    """The cells that cannot run, by position, with the reason."""

    unsupported: dict[int, str] = field(default_factory=dict)
    failed: dict[int, str] = field(default_factory=dict)


def preflight(cells: Sequence[Cell], lab: Lab) -> Unrunnable:
    """One broken subject or backend spares the others. Raises if it leaves nothing to run."""
    unrunnable, errors = Unrunnable(), []
    tried: dict[object, Problem | None] = {}
    for index, cell in enumerate(cells):
        reason = cell.unsupported()
        problem = Unsupported(reason) if reason else _problem(cell, lab, tried)
        if isinstance(problem, InstrumentError):
            errors.append(problem)
            unrunnable.failed[index] = problem.without_log()
        elif problem:
            unrunnable.unsupported[index] = str(problem)
    if errors and len(errors) + len(unrunnable.unsupported) == len(cells):
        raise errors[0]
    return unrunnable


def _problem(cell: Cell, lab: Lab, tried: dict[object, Problem | None]) -> Problem | None:
    """`tried` remembers backends and recipes, so that no failure is waited for twice."""
    if "workers" not in (arm := cell.arm_in(lab)).abilities:
        return None  # its plain runs have shown that it works
    at_fault: object = cell.backend
    if at_fault not in tried:
        try:
            store = arm.store_in(lab)
            at_fault = recipes = tuple(arm.recipe(host, store) for host in lab.fleet.connections)
            if recipes not in tried:
                _open_each(recipes, lab, cell.timeout_s)
                tried[recipes] = None
        except HostLost:
            raise
        except (InstrumentError, Unsupported) as problem:
            tried[at_fault] = problem
    return tried[at_fault]


def _open_each(recipes: Sequence[Recipe], lab: Lab, timeout_s: float) -> None:
    pool = ThreadPoolExecutor(len(recipes))
    try:
        workers = pool.map(lambda recipe: lab.open_worker(recipe, timeout_s), recipes)
        for worker, recipe in zip(workers, recipes, strict=True):
            if recipe.cold:
                lab.dismiss(worker)
            else:
                lab.keep_warm(worker, recipe)
    finally:
        pool.shutdown(wait=False)  # after Ctrl-C, the openings end when the lab closes
