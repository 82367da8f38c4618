"""The tables of a conformance run, which the report and the terminal share."""

import textwrap
from collections.abc import Callable, Mapping, Sequence

from resumebench.analysis.drawing.section import Entry, Table
from resumebench.analysis.kinds.conformance.judge import ConformanceRow, representative
from resumebench.analysis.kinds.conformance.probes import CIRCUMSTANCES, PROBES
from resumebench.analysis.kinds.conformance.properties import PROPERTIES, spelled
from resumebench.analysis.outcomes import Outcome, Verdict

Arms = Mapping[str, Sequence[ConformanceRow]]
Field = Callable[[Sequence[ConformanceRow]], Entry]  # shows the probes of one column

MATRICES = {
    "Recovery, forks and validity": ("PC", "RD", "liveness", "FD", "FI", "CV"),
    "Effects exactly once": ("EO",),
    "Answers consumed once": ("CO-c", "CO-e", "routing"),
    "Consent, and the requests of real clients": ("consent", "clients"),
}
_LONGEST_NOTE = 160
_COLUMNS = {
    "EO": " It is shown at an interrupt, for code above the question, after a crash when asked to "
    "go on, when the input is sent again, and for the effect in flight at a kill.",
    "CV": " It is shown for an ill-typed write, and for state that cannot be saved or loaded.",
}


def legend(names: Sequence[str]) -> str:
    meanings = (f"{spelled(name)}: {PROPERTIES[name]}.{_COLUMNS.get(name, '')}" for name in names)
    return " ".join(meaning[0].upper() + meaning[1:] for meaning in meanings)


def _observed(cell: ConformanceRow, note: str = "") -> Entry:
    return Entry("documented" if cell.documented else cell.verdict, cell.number, cell.verdict, note)


def what_happened(cell: ConformanceRow) -> str:
    """What happened, such as "duplicated ×4", "stranded" or "held, in doubt"."""
    if cell.verdict == Verdict.HELD and Outcome.IN_DOUBT in cell.outcomes:
        return "in doubt"
    if cell.verdict != Verdict.VIOLATED:
        return "" if cell.verdict == Verdict.UNSUPPORTED else str(cell.verdict)
    outcome = cell.worst
    text = outcome.replace("property_", "").replace("_", " ")
    if outcome == Outcome.DUPLICATED and PROBES[cell.probe].property == "CO-e":
        text = f"paid ×{max(cell.emissions)}"
    return f"{text}*" if cell.documented else text


def matrix(arms: Arms, names: Sequence[str], field: Field) -> Table | None:
    """Arms against these properties, as far as they were probed."""
    probed = {cell.probe for cells in arms.values() for cell in cells}
    columns = {
        f"{name}\n{circumstance}".strip(): probes
        for name in names
        for circumstance, probes in CIRCUMSTANCES.get(name, {"": _probes_of(name)}).items()
        if probed.intersection(probes)
    }
    rows: list[list[Entry | str]] = []
    for label, cells in arms.items():
        shares = [[c for c in cells if c.probe in probes] for probes in columns.values()]
        rows.append([label, *(field(share) if share else "" for share in shares)])
    return Table(["subject", *columns], rows) if columns else None


def _probes_of(name: str) -> tuple[str, ...]:
    return tuple(probe for probe in PROBES if PROBES[probe].property == name)


def with_evidence(cells: Sequence[ConformanceRow]) -> Entry:
    cell = representative(cells)
    brief = textwrap.shorten(cell.evidence, _LONGEST_NOTE, placeholder="..")
    note = f"{cell.probe}: " * (len(cells) > 1) + f"{brief}."
    if cell.verdict == Verdict.UNSUPPORTED:
        note = ""  # the arm's own table gives the reason
    if said := "; ".join(dict.fromkeys(c.paper_wording for c in cells if c.paper_wording)):
        note += f" Paper: {said}."
    return _observed(cell, note.strip())


def probe_by_probe(arms: Arms, cases: bool) -> Table:
    """Probes against arms, for a run with few arms. A probe that none could run is left out."""
    by_probe = [{cell.probe: cell for cell in cells} for cells in arms.values()]
    rows: list[list[Entry | str]] = []
    for name in dict.fromkeys(name for cells in by_probe for name in cells):
        cells = [found.get(name) for found in by_probe]
        if any(cell and cell.verdict != Verdict.UNSUPPORTED for cell in cells):
            head = Entry(name, note=PROBES[name].case if cases else "")
            fields = [Entry(what_happened(c), c.number, c.verdict) if c else "" for c in cells]
            rows.append([head, (spelled if cases else str)(PROBES[name].property), *fields])
    return Table(["probe", "property", *arms], rows)


def evidence(cells: Sequence[ConformanceRow]) -> Table:
    """One arm's probes, each with what it saw."""
    rows: list[list[Entry | str]] = [
        [
            spelled(cell.property),
            Entry(cell.probe, note=PROBES[cell.probe].case),
            _observed(cell),
            Entry(cell.evidence, note=f"See {cell.documented}." * bool(cell.documented)),
            cell.paper_wording or "",
        ]
        for cell in cells
    ]
    return Table(["property", "probe", "observed", "evidence", "the paper"], rows)


def differences(arms: Arms) -> Table:
    rows: list[list[Entry | str]] = [
        [
            label,
            f"{c.probe}: {spelled(c.property)}",
            c.paper_wording or "",
            _observed(c),
            c.evidence,
        ]
        for label, cells in arms.items()
        for c in cells
        if c.paper_verdict not in (None, c.verdict)
    ]
    return Table(["subject", "probe", "the paper", "observed", "evidence"], rows)
