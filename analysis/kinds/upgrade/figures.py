"""An upgrade in the report: each change against both directions."""

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.upgrade.judge import UpgradeRow
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import Summary, grouped

CAPTION = (
    "An upgrade parks under the old release and resumes under the new; a rollback does the "
    "reverse. A loud failure gave the caller an error, and a silent one gave none."
)


def sections(summary: Summary[UpgradeRow]) -> list[Section]:
    others = summary.axes_but("subject", "upgrade_to", "change", "direction")
    found = []
    arms = grouped(summary.detailed, ["subject", "upgrade_to", *others])
    for number, ((old, new, *_), cells) in enumerate(arms.items(), 1):
        title = f"{old}, with its version unchanged" if new == "same" else f"{old} to {new}"
        title += f" ({arm_label(cells[0], others)})" if others else ""
        directions = [direction for (direction,) in grouped(cells, ["direction"])]
        rows: list[list[Entry | str]] = [
            [change, *map(_entry, sorted(same, key=lambda c: directions.index(c.direction)))]
            for (change,), same in grouped(cells, ["change"]).items()
        ]
        caption = CAPTION if number == len(arms) else ""
        table = Table(["change", *directions], rows)
        found.append(Section(f"upgrade-{number}", title, caption, table=table))
    return found


def _entry(cell: UpgradeRow) -> Entry:
    text = cell.verdict.value
    if cell.failure:
        text = f"{cell.failure}: {cell.worst.replace('property_violated', 'wrong type')}"
    note = "" if cell.verdict == "held" else cell.evidence
    return Entry(text.replace("_", " "), cell.number, cell.verdict, note)
