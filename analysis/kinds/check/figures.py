"""The sections of a check's report: its findings, and its probes by family."""

from collections import Counter

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.check.findings import ARM
from resumebench.analysis.labels import outcomes_label
from resumebench.analysis.reading import Summary, gate_phrase, grouped
from resumebench.analysis.run import Run

_GRAVEST_FIRST = ("violated", "inconclusive", "held", "unsupported")


def sections(run: Run, summary: Summary) -> list[Section]:
    caption = (
        "control is a plain run; race answers a question from several processes; duplicate sends "
        "a request again; kill ends the worker at each point; fault raises, freezes or cuts."
    )
    families = Section("families", "Probes", caption, table=families_table(summary))
    return [findings_section(summary), families] if summary["findings"] else [families]


def findings_section(summary: Summary) -> Section:
    rows = [
        [
            Entry(finding["source"], note=gate_phrase(finding["gate"])),
            Entry(finding["rule"], finding["cells"][0], "violated", finding["message"]),
            Entry(finding["steps"]),
            Entry(finding["remedies"][0], note=" ".join(finding["remedies"][1:])),
        ]
        for finding in summary["findings"]
    ]
    table = Table(["where", "finding", "to see it", "remedy"], rows)
    return Section("findings", "Findings", "Each links to a trial that shows it.", table=table)


def families_table(summary: Summary) -> Table:
    keys = [key for key in ARM if key in summary["axes"]]
    rows: list[list[Entry | str]] = []
    for (*arm, family), cells in grouped(summary["cells"], [*keys, "family"]).items():
        worst = min(cells, key=lambda cell: _GRAVEST_FIRST.index(cell["verdict"]))
        outcomes = sum((Counter(cell["outcomes"]) for cell in cells), Counter[str]())
        verdict = Entry(worst["verdict"], worst["cell"], worst["verdict"])
        counts = outcomes_label({"outcomes": dict(sorted(outcomes.items()))})
        rows.append([*map(str, arm), family, str(len(cells)), counts, verdict])
    return Table([*keys, "family", "probes", "trials", "verdict"], rows)
