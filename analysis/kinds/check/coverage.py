"""What the inputs of a check have left out: effects that never fired, and code that never ran."""

import shlex
from collections.abc import Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.check.rows import CheckRow
from resumebench.analysis.measures import Check
from resumebench.analysis.probes import NO_TO_ALL, Family


def never_ran(cells: Sequence[CheckRow]) -> dict[str, list[str]]:
    """By node or tool, the effects that it can reach."""
    states = (call.state for cell in cells for t in cell.valid for call in t.calls if call.state)
    ran = {name for state in states for name in state.detail.get("ran", ())}
    ran |= {name for trial in _controls(cells) for name in Check.of(trial).ran}
    parts = (part for trial in _controls(cells) for part in Check.of(trial).parts.items())
    return {name: effects for name, effects in parts if name not in ran}


def gap_in(cells: Sequence[CheckRow]) -> str:
    """Why these probes cannot amount to a pass, or "" if they can."""
    if not (controls := _controls(cells)):
        return ""
    check = Check.of(controls[0])
    # Only the probes of consent go where a no leads.
    said_no = any(cell.probe == NO_TO_ALL for cell in cells)
    spared = set() if said_no else {*check.always, *(check.after_a_no or ())}
    idle = {name: sorted({*effects} - spared) for name, effects in never_ran(cells).items()}
    if risky := [name for name in idle if idle[name] and name not in check.waived]:
        names = ", ".join(f'"{name}"' for name in risky)
        waivers = " ".join(f"--waive {shlex.quote(name)}" for name in risky)
        return (
            f"{names} never ran, and can reach {idle[risky[0]][0]}. Add an --input that leads "
            f"there, or leave it untested with {waivers}."
        )
    fired = {emission.step for trial in controls for emission in trial.emissions}
    if silent := [name for name in check.named if name not in {*fired, *check.waived}]:
        return (
            f"{', '.join(silent)} never fired in a plain run. Add an input that leads there. If "
            f"only a no does, say so with --fires {shlex.quote(silent[0] + '=0')}."
        )
    return ""


def _controls(cells: Sequence[CheckRow]) -> list[TrialHistory]:
    return [trial for cell in cells if cell.family == Family.CONTROL for trial in cell.valid]
