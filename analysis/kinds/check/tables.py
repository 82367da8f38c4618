"""The sections of a check's report: its probes by family, and one by one."""

from collections import Counter
from collections.abc import Iterator

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.chaos.figures import sections_of
from resumebench.analysis.kinds.check.results import CheckSummary
from resumebench.analysis.kinds.check.rows import CheckRow
from resumebench.analysis.kinds.check.steps import steps_of
from resumebench.analysis.outcomes import GRAVITY, Outcome
from resumebench.analysis.probes import Family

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


def sections(summary: CheckSummary) -> Iterator[Section]:
    yield _families(summary)
    for cell in (cell for cell in summary.cells if cell.family == Family.EXPLORE):
        label = cell.label(summary.arm_keys)
        yield from sections_of(cell, label and f": {label}")
    yield Section("probes", "Every probe", "A verdict opens its timeline.", table=_probes(summary))


def _families(summary: CheckSummary) -> Section:
    caption = (
        "Each probe forces its case, so it has a verdict and no rate. Violated: something went "
        "wrong. Held: nothing did, which is no proof. Inconclusive: the case did not come about."
    )
    return Section("families", "Probes by family", caption, table=families_table(summary))


def tables(summary: CheckSummary) -> list[Section]:
    """For the terminal."""
    findings = Section("findings", "Findings", "", table=findings_table(summary))
    return [_families(summary), *([findings] if summary.findings else [])]


def findings_table(summary: CheckSummary) -> Table:
    rows: list[list[Entry | str]] = [
        [
            f"{found.rule} (accepted)" if found.accepted else Entry(found.rule, tone="violated"),
            found.source,
            found.headline,
        ]
        for found in summary.findings
    ]
    return Table(["finding", "where", "what"], rows)


def _headers(keys: list[str]) -> list[str]:
    return [{"input_number": "input", "backend": "store"}.get(key, key) for key in keys]


def families_table(summary: CheckSummary) -> Table:
    keys = summary.arm_keys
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
    return Table([*_headers(keys), "family", "tries", "probes", "verdict"], rows)


def _probes(summary: CheckSummary) -> Table:
    keys, over_http = summary.arm_keys, any(cell.over_http for cell in summary.cells)
    rows: list[list[Entry | str]] = [
        [
            Entry(cell.verdict, cell.number, cell.verdict),
            *(str(cell.keys[key]) for key in keys),
            Entry(str(cell.probe), note=steps_of(cell.probe, cell.racers, over_http)),
            ", ".join(dict.fromkeys(names)) or cell.evidence,
        ]
        for cell in _failures_first(summary)
        for names in [[found.name for found in summary.findings if cell.number in found.cells]]
    ]
    return Table(["verdict", *_headers(keys), "probe", "result"], rows)


def _failures_first(summary: CheckSummary) -> list[CheckRow]:
    return sorted(summary.cells, key=lambda cell: GRAVITY[cell.verdict])
