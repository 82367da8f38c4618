"""How each kind of experiment is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.analysis import outcomes
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.run import Run

# A cell of summary.json, and the whole of it. Their fields differ by kind.
Row = dict[str, Any]
Summary = dict[str, Any]


@dataclass(frozen=True)
class Column:
    """One of a kind's own columns, in the terminal and in the report."""

    title: str
    show: Callable[[Row], str]


@dataclass(frozen=True)
class Reading:
    # Whether a trial put the subject to the test. `held` needs one that did.
    tested: Callable[[TrialHistory], bool]
    # What an inconclusive cell lacked, when none did.
    untested: str
    # A cell's own fields, from its keys and its trials that are not void (perhaps none).
    fields: Callable[[Mapping[str, Any], Sequence[TrialHistory]], Row]
    # The result in a plain sentence or two.
    finding: Callable[[Summary], str]
    columns: tuple[Column, ...] = ()
    judge: Callable[[TrialHistory], outcomes.Judgement] = outcomes.judge
    # Adds what needs several cells (fits, ratios, warnings) to the summary, in place.
    across: Callable[[Run, Summary], None] = lambda run, summary: None
    continuable: bool = True  # whether `--continue` can complete a run of it


def measured(summary: Summary) -> list[Row]:
    """The cells with at least one trial that is not void."""
    return [cell for cell in summary["cells"] if cell["trials"] > cell["outcomes"].get("void", 0)]


def grouped(cells: Sequence[Row], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for cell in cells:
        groups.setdefault(tuple(cell[key] for key in keys), []).append(cell)
    return groups


def gate_phrase(gate: str) -> str:
    return "without a gate" if gate == "none" else f"behind {gate}"
