"""How many cores a trial needs to itself, and so how many trials one machine can run at once."""

from collections import Counter
from collections.abc import Collection, Sequence

from resumebench.hosts.backends import backend_named
from resumebench.orchestrator.plan.slots import Slot
from resumebench.orchestrator.programs.cell import Cell

_WORTH_A_LANE_MS = 5000  # of trials, since a lane takes seconds to start
_MOST_LANES = 32
_GB_PER_PROGRAM, _GB_PER_WORKER = 0.5, 0.03  # rough figures, used only to plan


def cores_for(cell: Cell, cores: int) -> int:
    """Of a machine with that many. One is for the orchestrator and the agent, which lie on the way
    to the ledger. On a database server, each worker has a process at the other end."""
    if (workers := cell.busy_workers()) is None:
        return cores
    return min(cores, 1 + workers * (2 if "remote" in cell.arm().abilities else 1))


def widths(slots: Sequence[Slot], cores: int) -> dict[int, int]:
    """The cores that a trial needs, by the index of its cell."""
    cells = {slot.index: slot.cell for slot in slots}
    return {index: cores_for(cell, cores) for index, cell in cells.items()}


def lanes_for(slots: Sequence[Slot], cores: int, memory_gb: float) -> int:
    """How many are worth starting. If one cell cannot have company, none has, or arms that are
    compared would differ in that as well."""
    cells = {slot.index: slot.cell for slot in slots}.values()
    if not cells or not all(map(_shares_nothing, cells)):
        return 1
    needs = widths(slots, cores)
    narrow_ms = sum(slot.expected_ms() for slot in slots if 2 * needs[slot.index] <= cores)
    fitting = cores // min(needs.values())
    affordable = memory_gb // _gb_of_a_lab(cells) - 1  # the run has a lab of its own too
    return max(1, int(min(fitting, affordable, narrow_ms // _WORTH_A_LANE_MS, _MOST_LANES)))


def _gb_of_a_lab(cells: Collection[Cell]) -> float:
    """It has a template of each program, and keeps the workers of each arm warm."""
    warm = Counter[object]()
    for cell in cells:
        arm = cell.program, cell.backend, cell.gate, repr(cell.options())
        warm[arm] = max(warm[arm], 1 + (cell.busy_workers() or 0))
    return _GB_PER_PROGRAM * len({cell.program for cell in cells}) + _GB_PER_WORKER * warm.total()


def _shares_nothing(cell: Cell) -> bool:
    """Whether a lane can have its own of all that the trial uses. A user's gate or store may keep
    its state on one server."""
    arm = cell.arm()
    bundled = not (arm.gate_entry.file or backend_named(cell.backend).file)
    return bundled and {"workers", "own stores"} <= arm.abilities
