"""The report of a search."""

from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.kinds.chaos.judge import ChaosRow
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import Summary


def sections(summary: Summary[ChaosRow]) -> list[Section]:
    cells, keys = summary.measured, summary.axes or ["gate"]
    names = sorted({name for cell in cells for name in cell.landed})
    rows = [[name, *(f"{cell.landed.get(name, 0):,}" for cell in cells)] for name in names]
    table = Table(["fault", *(arm_label(cell, keys) for cell in cells)], rows)
    return [Section("landed", "Faults that landed", "Each proved that it did.", table=table)]
