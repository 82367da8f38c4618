"""Opens one worker of each arm on every host, so that what cannot work fails before any trial."""

from collections.abc import Sequence

from resumebench.errors import HostLost, InstrumentError
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.calls import threads
from resumebench.orchestrator.lab.lab import Recipe
from resumebench.orchestrator.programs.cell import Cell
from resumebench.scenarios.subjects.interface import Unsupported


def preflight(cells: Sequence[Cell], lab: Lab) -> tuple[dict[int, str], dict[int, str]]:
    """The cells that are unsupported and those that failed, by position, with the reason. One
    broken subject or backend spares the others. Raises if it leaves nothing to run."""
    unsupported, errors = dict[int, str](), dict[int, InstrumentError]()
    for index, cell in enumerate(cells):
        try:
            _try(cell, lab)
        except HostLost:
            raise
        except InstrumentError as error:
            errors[index] = error
        except Unsupported as lack:
            unsupported[index] = str(lack)
    if errors and len(errors) + len(unsupported) == len(cells):
        raise errors[min(errors)]
    return unsupported, {index: error.without_log() for index, error in errors.items()}


def _try(cell: Cell, lab: Lab) -> None:
    """The lab remembers backends and recipes, so that no failure is waited for twice."""
    if reason := cell.unsupported():
        raise Unsupported(reason)
    if "workers" in (arm := cell.arm_in(lab)).abilities:  # or else plain runs have tried it
        lab.once(("backend", cell.backend), lambda: arm.store_in(lab))
        recipes = tuple(arm.recipe(host, arm.store_in(lab)) for host in lab.fleet.connections)
        lab.once(recipes, lambda: _open_each(recipes, lab, cell.timeout_s))


def _open_each(recipes: Sequence[Recipe], lab: Lab, timeout_s: float) -> None:
    with threads(len(recipes)) as pool:
        workers = pool.map(lambda recipe: lab.open_worker(recipe, timeout_s), recipes)
        for worker, recipe in zip(workers, recipes, strict=True):
            if recipe.cold:
                lab.dismiss(worker)
            else:
                lab.keep_warm(worker, recipe)
