"""Sets the figures of unlike hardware side by side, for the terminal and the report."""

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.labels import outcomes_label
from resumebench.analysis.results import Row, Summary, abridged


def sections(summary: Summary[Row], most_rows: int) -> list[Section]:
    if not (parts := summary.by_hardware):
        return []
    keys, numbered = summary.axes or ["gate"], list(enumerate(parts.items(), 1))
    cells = abridged(summary.measured, max(4, most_rows // len(parts)))
    rows: list[list[Entry | str]] = [
        [
            *(str(cell.keys[key]) for key in keys),
            str(number),
            *part.columns_of(own),
            outcomes_label(own.outcomes),
            Entry(own.verdict, tone=own.verdict),
        ]
        for cell in cells
        for number, (_, part) in numbered
        if (own := part.cells[cell.number]).valid
    ]
    caption = " ".join(f"Hardware {number} is {name}." for number, (name, _) in numbered)
    if len(cells) < len(summary.measured):
        caption += f" These are {len(cells):,} of {len(summary.measured):,} cells."
        caption += " summary.json has them all, under by_hardware."
    table = Table([*keys, "hardware", *summary.columns, "trials", "verdict"], rows)
    return [Section("hardware", "By hardware", caption, table=table)]
