"""The fault table: faults down, arms across."""

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.fault.judge import DESCRIPTIONS, FaultRow
from resumebench.analysis.labels import outcomes_label
from resumebench.analysis.reading import Summary

_ARMS_PER_TABLE = 6


def sections(summary: Summary[FaultRow]) -> list[Section]:
    arms = list(crashes.arms(summary, summary.detailed, ["fault"]).items())
    caption = (
        "A trial counts only if its fault was seen to land. Under each outcome are the steps that "
        "did not fire exactly once, and the errors that callers were given. Each entry leads to "
        "its timeline." + crashes.once_note(summary.cells)
    )
    return [
        Section(
            f"faults-{first // _ARMS_PER_TABLE + 1}" if first else "faults",
            "Faults, continued" if first else "Faults",
            "" if first else caption,
            table=_table(dict(arms[first : first + _ARMS_PER_TABLE])),
        )
        for first in range(0, len(arms), _ARMS_PER_TABLE)
    ]


def _table(arms: dict[str, list[FaultRow]]) -> Table:
    entries = {(label, cell.fault): _entry(cell) for label, arm in arms.items() for cell in arm}
    tried = {fault for _, fault in entries}
    rows: list[list[Entry | str]] = [
        [
            Entry(fault, note=about.format(route="the payment")),
            *(entries.get((label, fault), "") for label in arms),
        ]
        for fault, about in DESCRIPTIONS.items()
        if fault in tried
    ]
    return Table(["fault", *arms], rows)


def _entry(cell: FaultRow) -> Entry:
    if not cell.trials:
        return Entry(cell.verdict, tone=cell.verdict, note=cell.evidence)
    note = "; ".join(filter(None, [crashes.firings(cell), ", ".join(cell.errors)]))
    return Entry(outcomes_label(cell.outcomes), cell.number, cell.worst, note)
