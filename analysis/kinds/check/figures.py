"""The sections of a check's report: its findings, and its probes by family."""

from collections import Counter

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.check.findings import ARM
from resumebench.analysis.kinds.check.results import CheckSummary
from resumebench.analysis.labels import gate_phrase, outcomes_label
from resumebench.analysis.outcomes import Outcome, Verdict


def sections(summary: CheckSummary) -> list[Section]:
    caption = (
        "control is a plain run; race answers a question from several processes; duplicate sends "
        "a request again; kill ends the worker at each point; fault raises, freezes or cuts."
    )
    families = Section("families", "Probes", caption, table=families_table(summary))
    return [findings_section(summary), families] if summary.findings else [families]


def findings_section(summary: CheckSummary) -> Section:
    rows = [
        [
            Entry(finding.source, note=gate_phrase(finding.gate)),
            Entry(finding.rule, finding.cells[0], "violated", finding.message),
            Entry(finding.steps),
            Entry(finding.remedies[0], note=" ".join(finding.remedies[1:])),
        ]
        for finding in summary.findings
    ]
    table = Table(["where", "finding", "to see it", "remedy"], rows)
    return Section("findings", "Findings", "Each links to a trial that shows it.", table=table)


def families_table(summary: CheckSummary) -> Table:
    keys = [key for key in ARM if key in summary.axes]
    rows: list[list[Entry | str]] = []
    families = group_by(summary.cells, lambda c: (*(str(c.keys[key]) for key in keys), c.family))
    for names, cells in families.items():
        worst = min(cells, key=lambda cell: list(Verdict).index(cell.verdict))
        outcomes = sum((cell.outcomes for cell in cells), Counter[Outcome]())
        verdict = Entry(worst.verdict, worst.number, worst.verdict)
        counts = outcomes_label(dict(sorted(outcomes.items())))
        rows.append([*names, str(len(cells)), counts, verdict])
    return Table([*keys, "family", "probes", "trials", "verdict"], rows)
