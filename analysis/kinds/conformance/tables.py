"""The tables of a conformance run: for the report, and within 80 columns for the terminal."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence

from resumebench.analysis.drawing.pivot import pivot
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.conformance.probes import PROBES
from resumebench.analysis.kinds.conformance.properties import PROPERTIES, abbreviations, spelled
from resumebench.analysis.kinds.conformance.results import ConformanceRow, ConformanceSummary
from resumebench.analysis.kinds.crashes import once_note
from resumebench.analysis.labels import VERDICT_SIGNS, capital, spaced
from resumebench.analysis.outcomes import GRAVITY, Outcome, Verdict
from resumebench.analysis.results import grouped

Arms = Mapping[str, Sequence[ConformanceRow]]
Field = Callable[[Sequence[ConformanceRow]], Entry]  # shows the probes of one column

MATRICES = {
    "Recovery, forks and validity": ("PC", "RD", "liveness", "FD", "FI", "CV"),
    "Effects exactly once": ("EO",),
    "Answers consumed once": ("CO-c", "CO-e", "routing"),
    "Consent, and the requests of real clients": ("consent", "clients"),
}
_LONGEST_NOTE = 160
_MOST_ARMS_IN_DETAIL = 40
_MOST_ARMS_ON_A_PAGE, _MOST_ARMS_IN_A_TERMINAL = 6, 3  # side by side
_HOW_TO_READ = (
    "Each field shows the gravest of its probes, and links to a timeline and a replay command. "
    '"documented" is a violation that the framework\'s own documentation describes.'
)
_LEGEND = (
    "✓ held, ✗ violated, ✗* violated as documented, ? inconclusive, – unsupported. "
    "In brackets: the paper's verdict."
)
_COLUMNS = {
    "EO": " It is shown at an interrupt, for code above the question, after a crash when asked to "
    "go on, when the input is sent again, and for the effect in flight at a kill.",
    "CV": " It is shown for an ill-typed write, and for state that cannot be saved or loaded.",
}


def sections(summary: ConformanceSummary) -> Iterator[Section]:
    arms, how = summary.arms(), f"{_HOW_TO_READ}{once_note(summary.cells)} "
    for number, (title, names) in enumerate(MATRICES.items(), 1):
        if matrix := _matrix(arms, names, _with_evidence):
            meanings = (f"{spelled(n)}: {PROPERTIES[n]}.{_COLUMNS.get(n, '')}" for n in names)
            legend, how = how + " ".join(map(capital, meanings)), ""
            yield Section(f"matrix-{number}", title, legend, table=matrix)
    caption = (
        "The paper's verdicts are cited, not measured, and each is set beside the probe that "
        "comes nearest to how the paper reached it. These came out otherwise."
    )
    yield from _differences(arms, caption, columns=5)
    if 1 < len(arms) <= _MOST_ARMS_ON_A_PAGE:
        caption = (
            '* is documented. "in doubt" repeated nothing, and waited until an operator finished '
            "the run. An empty field is unsupported."
        )
        yield Section("probes", "Probe by probe", caption, table=_probe_by_probe(arms, cases=True))
    for number, (label, cells) in enumerate(list(arms.items())[:_MOST_ARMS_IN_DETAIL], 1):
        yield Section(f"evidence-{number}", label, "", table=Table.of(map(_evidence, cells)))


def tables(summary: ConformanceSummary) -> Iterator[Section]:
    """For the terminal."""
    arms, by_backend = summary.arms(), dict(_gates_side_by_side(summary))
    probed = [name for name in PROPERTIES if any(c.property == name for c in summary.detailed)]
    key = f"* is documented by the framework. {abbreviations(probed)}".strip()
    yield from (Section(name, name, key, table=table) for name, table in by_backend.items())
    # For one subject and only some properties, the tables above have said it all.
    if not by_backend or probed == list(PROPERTIES):
        titles = [title for title, names in MATRICES.items() if set(names) & set(probed)]
        for title in titles:
            key = abbreviations(name for name in MATRICES[title] if name in probed)
            legend = f"{key}\n\n{_LEGEND}".strip() if title == titles[-1] else key
            yield Section(title, title, legend, table=_matrix(arms, MATRICES[title], _signs))
    yield from _differences(arms, "The report has the evidence.", columns=4)


def _gates_side_by_side(summary: ConformanceSummary) -> Iterator[tuple[str, Table]]:
    """For a run of one subject, on each backend."""
    for (backend,), cells in grouped(summary.detailed, ["backend"]).items():
        arms = sum(arm[0].backend == backend for arm in summary.arms().values())
        gates = {f"gate {gate}": arm for (gate,), arm in grouped(cells, ["gate"]).items()}
        fits = "subject" not in summary.axes and arms == len(gates) <= _MOST_ARMS_IN_A_TERMINAL
        if fits and (table := _probe_by_probe(gates, cases=False)).rows:
            yield f"{cells[0].subject} on {backend}", table


def _representative(cells: Sequence[ConformanceRow]) -> ConformanceRow:
    """The cell that speaks for several: an undocumented violation before a documented one, and a
    probe that showed nothing before one that held."""
    return min(cells, key=lambda cell: (GRAVITY[cell.verdict], bool(cell.documented)))


def _signs(cells: Sequence[ConformanceRow]) -> Entry:
    cell = _representative(cells)
    text = VERDICT_SIGNS[cell.verdict] + "*" * bool(cell.documented)
    if published := {c.paper_verdict for c in cells if c.paper_verdict}:
        text += f"({VERDICT_SIGNS['violated' if 'violated' in published else 'held']})"
    return Entry(text, tone=cell.verdict)


def _observed(cell: ConformanceRow, note: str = "") -> Entry:
    return Entry("documented" if cell.documented else cell.verdict, cell.number, cell.verdict, note)


def _what_happened(cell: ConformanceRow) -> str:
    """What happened, such as "paid ×4", "stranded" or "in doubt"."""
    if cell.verdict == Verdict.HELD and Outcome.IN_DOUBT in cell.outcomes:
        return "in doubt"
    if cell.verdict != Verdict.VIOLATED:
        return "" if cell.verdict == Verdict.UNSUPPORTED else str(cell.verdict)
    outcome = cell.worst
    text = spaced(outcome.removeprefix("property_"))
    if outcome == Outcome.DUPLICATED and PROBES[cell.probe].property == "CO-e":
        text = f"paid ×{max(cell.emissions)}"
    return f"{text}*" if cell.documented else text


def _matrix(arms: Arms, names: Sequence[str], field: Field) -> Table | None:
    """Arms against these properties, as far as they were probed."""
    columns = group_by(PROBES.values(), lambda probe: (probe.property, probe.circumstance))
    entries = [
        ((label,), "\n".join(column).strip(), field(share))
        for name in names
        for column, probes in columns.items()
        for label, cells in arms.items()
        if column[0] == name and (share := [c for c in cells if PROBES[c.probe] in probes])
    ]
    return pivot(["subject"], entries, rows=[(label,) for label in arms]) if entries else None


def _with_evidence(cells: Sequence[ConformanceRow]) -> Entry:
    cell = _representative(cells)
    brief = textwrap.shorten(cell.evidence, _LONGEST_NOTE, placeholder="..")
    note = f"{cell.probe}: " * (len(cells) > 1) + f"{brief}."
    if cell.verdict == Verdict.UNSUPPORTED:
        note = ""  # the arm's own table gives the reason
    if said := "; ".join(dict.fromkeys(c.paper_wording for c in cells if c.paper_wording)):
        note += f" Paper: {said}."
    return _observed(cell, note.strip())


def _probe_by_probe(arms: Arms, cases: bool) -> Table:
    """Probes against arms, for a run with few arms. A probe that none could run is left out."""

    def heading(cell: ConformanceRow) -> tuple[Entry, str]:
        name = spelled(cell.property) if cases else cell.property
        return Entry(cell.probe, note=PROBES[cell.probe].case if cases else ""), name

    ran = {c.probe for arm in arms.values() for c in arm if c.verdict != Verdict.UNSUPPORTED}
    entries = (
        (heading(cell), label, Entry(_what_happened(cell), cell.number, cell.verdict))
        for label, arm in arms.items()
        for cell in arm
        if cell.probe in ran
    )
    return pivot(["probe", "property"], entries, columns=arms)


def _evidence(cell: ConformanceRow) -> dict[str, Entry | str]:
    return {
        "property": spelled(cell.property),
        "probe": Entry(cell.probe, note=PROBES[cell.probe].case),
        "observed": _observed(cell),
        "evidence": Entry(cell.evidence, note=f"See {cell.documented}." * bool(cell.documented)),
        "the paper": cell.paper_wording or "",
    }


def _differences(arms: Arms, caption: str, columns: int) -> Iterator[Section]:
    rows: list[list[Entry | str]] = [
        [label, probe, cell.paper_wording or "", _observed(cell), cell.evidence]
        for label, cells in arms.items()
        for cell in cells
        if cell.paper_verdict not in (None, cell.verdict)
        for probe in [f"{cell.probe}: {spelled(cell.property)}"]
    ]
    if rows:
        headers = ["subject", "probe", "the paper", "observed", "evidence"]
        table = Table(headers[:columns], [row[:columns] for row in rows])
        yield Section("differences", "Differences from the paper", caption, table=table)
