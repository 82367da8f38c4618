"""The conformance matrix in the terminal, within 80 columns where the names allow it."""

from collections.abc import Sequence

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.conformance import tables as conformance_tables
from resumebench.analysis.kinds.conformance.judge import ConformanceRow, arms, representative
from resumebench.analysis.kinds.conformance.properties import PROPERTIES, abbreviations
from resumebench.analysis.kinds.conformance.tables import Arms
from resumebench.analysis.labels import VERDICT_SIGNS
from resumebench.analysis.reading import Summary, grouped

_MOST_ARMS_SIDE_BY_SIDE = 3
_LEGEND = (
    "✓ held, ✗ violated, ✗* violated as documented, ? inconclusive, – unsupported. "
    "In brackets: the paper's verdict."
)


def tables(summary: Summary[ConformanceRow]) -> list[Section]:
    named = arms(summary)
    probed = [name for name in PROPERTIES if any(c.property == name for c in summary.detailed)]
    key = f"* is documented by the framework. {abbreviations(probed)}".strip()
    found = [
        Section(name, name, key, table=table)
        for name, table in _probe_tables(summary, named).items()
    ]
    # For one subject and only some properties, the tables above have said it all.
    if not found or probed == list(PROPERTIES):
        matrices = [
            (title, matrix, abbreviations(name for name in names if name in probed))
            for title, names in conformance_tables.MATRICES.items()
            if (matrix := conformance_tables.matrix(named, names, _signs))
        ]
        for number, (title, matrix, key) in enumerate(matrices, 1):
            legend = f"{key}\n\n{_LEGEND}".strip() if number == len(matrices) else key
            found.append(Section(f"matrix-{number}", title, legend, table=matrix))
    if (different := conformance_tables.differences(named)).rows:
        short = Table(different.headers[:4], [row[:4] for row in different.rows])
        caption = "The report has the evidence."
        found.append(Section("differences", "Differences from the paper", caption, table=short))
    return found


def _probe_tables(summary: Summary[ConformanceRow], named: Arms) -> dict[str, Table]:
    """For a run of one subject: its gates side by side, on each backend."""
    if "subject" in summary.axes:
        return {}
    found = {}
    for (backend,), cells in grouped(summary.detailed, ["backend"]).items():
        here = {label: arm for label, arm in named.items() if arm[0].backend == backend}
        by_gate = {f"gate {gate}": arm for (gate,), arm in grouped(cells, ["gate"]).items()}
        if len(here) == len(by_gate) <= _MOST_ARMS_SIDE_BY_SIDE:
            table = conformance_tables.probe_by_probe(by_gate, cases=False)
            found[f"{cells[0].subject} on {backend}"] = table
    return {name: table for name, table in found.items() if table.rows}


def _signs(cells: Sequence[ConformanceRow]) -> Entry:
    cell = representative(cells)
    text = VERDICT_SIGNS[cell.verdict] + "*" * bool(cell.documented)
    if published := {c.paper_verdict for c in cells if c.paper_verdict}:
        text += f"({VERDICT_SIGNS['violated' if 'violated' in published else 'held']})"
    return Entry(text, tone=cell.verdict)
