"""How a race's cell is drawn as a point."""

from collections.abc import Sequence
from typing import Any

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.kinds.race.results import RaceRow
from resumebench.analysis.labels import arm_label, outcomes_label


def hover_text(cell: RaceRow, axes: Sequence[str]) -> str:
    low, high = cell.saturation_ci
    lines = [
        f"<b>cell {cell.number}</b> {style.wrapped(arm_label(cell, axes), 60)}",
        f"{cell.mean_emissions:.2f} emissions, saturation {cell.saturation:.2f} "
        f"({low:.2f} to {high:.2f})",
        outcomes_label(cell.outcomes),
    ]
    return "<br>".join(lines)


def emission_points(cells: Sequence[RaceRow], axes: Sequence[str], colour: str) -> dict[str, Any]:
    """A scatter trace's arguments for the mean emissions of cells that share a gate."""
    means = [cell.mean_emissions for cell in cells]
    intervals = [[bound * cell.racers for bound in cell.saturation_ci] for cell in cells]
    return {
        "y": means,
        "error_y": style.error_bars(means, intervals, colour),
        "marker": {"color": colour, "size": 9, "symbol": style.GATE_SYMBOLS.get(cells[0].gate)},
        "customdata": [cell.number for cell in cells],
        "hovertext": [hover_text(cell, axes) for cell in cells],
        "hoverinfo": "text",
    }
