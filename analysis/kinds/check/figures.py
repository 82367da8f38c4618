"""The sections of a check's report: its probes by family, and one by one."""

from collections import Counter

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.chaos.figures import sections_of
from resumebench.analysis.kinds.check.findings import ARM
from resumebench.analysis.kinds.check.probes import Family
from resumebench.analysis.kinds.check.results import CheckRow, CheckSummary
from resumebench.analysis.kinds.check.services import steps_in
from resumebench.analysis.labels import arm_label
from resumebench.analysis.outcomes import Outcome, Verdict

_TRIES = {
    Family.CONTROL: "a plain run",
    Family.CONSENT: "a no, and what was shown",
    Family.RACE: "answers at the same time",
    Family.DUPLICATE: "a request sent again",
    Family.KILL: "a crash at each point",
    Family.FAULT: "errors, lost replies, freezes",
    Family.CLIENT: "new input, cancels, replays",
    Family.EXPLORE: "random faults together",
}


def sections(summary: CheckSummary) -> list[Section]:
    searched = [cell for cell in summary.cells if cell.family == Family.EXPLORE]
    return [
        _families(summary),
        *(part for cell in searched for part in sections_of(cell, _label(summary, cell))),
        Section("probes", "Every probe", "A verdict opens its timeline.", table=_probes(summary)),
    ]


def _families(summary: CheckSummary) -> Section:
    caption = (
        "Each probe forces its case, so it has a verdict and no rate. Violated: something went "
        "wrong. Held: nothing did, which is no proof. Inconclusive: the case did not come about."
    )
    return Section("families", "Probes by family", caption, table=families_table(summary))


def _label(summary: CheckSummary, cell: CheckRow) -> str:
    keys = [key for key in ARM if key in summary.axes]
    return f": {arm_label(cell, keys)}" if keys else ""


def tables(summary: CheckSummary) -> list[Section]:
    """For the terminal."""
    rows = [[found.source, found.rule, found.headline] for found in summary.findings]
    findings = Section("findings", "Findings", "", table=Table(["where", "finding", "what"], rows))
    return [*([findings] if rows else []), _families(summary)]


def families_table(summary: CheckSummary) -> Table:
    keys = [key for key in ARM if key in summary.axes]
    rows: list[list[Entry | str]] = []
    for names, cells in group_by(
        _failures_first(summary), lambda c: (*(str(c.keys[key]) for key in keys), c.family)
    ).items():
        worst, verdicts = cells[0], Counter(cell.verdict for cell in cells)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        if waited := sum(bool(cell.outcomes[Outcome.IN_DOUBT]) for cell in cells):
            counts += f" ({waited} needed an operator)"
        verdict = Entry(worst.verdict, worst.number, worst.verdict)
        rows.append([*names, _TRIES[worst.family], counts, verdict])
    return Table([*keys, "family", "tries", "probes", "verdict"], rows)


def _probes(summary: CheckSummary) -> Table:
    keys = [key for key in ARM if key in summary.axes]
    rows: list[list[Entry | str]] = [
        [
            Entry(cell.verdict, cell.number, cell.verdict),
            *(str(cell.keys[key]) for key in keys),
            Entry(str(cell.probe), note=steps_in(cell)),
            _result(summary, cell),
        ]
        for cell in _failures_first(summary)
    ]
    return Table(["verdict", *keys, "probe", "result"], rows)


def _result(summary: CheckSummary, cell: CheckRow) -> str:
    found = [f"{f.effect or f.node} {f.rule}" for f in summary.findings if cell.number in f.cells]
    return ", ".join(dict.fromkeys(found)) or cell.evidence


def _failures_first(summary: CheckSummary) -> list[CheckRow]:
    return sorted(summary.cells, key=lambda cell: list(Verdict).index(cell.verdict))
