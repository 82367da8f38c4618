"""The conformance matrix in the report, and the evidence behind it."""

from resumebench.analysis.drawing.section import Section
from resumebench.analysis.kinds.conformance import tables
from resumebench.analysis.kinds.conformance.judge import ConformanceRow, arms
from resumebench.analysis.kinds.crashes import once_note
from resumebench.analysis.reading import Summary

_MOST_ARMS_SIDE_BY_SIDE = 6
_MOST_ARMS_IN_DETAIL = 40
_HOW_TO_READ = (
    "Each field shows the gravest of its probes, and links to a timeline and a replay command. "
    '"documented" is a violation that the framework\'s own documentation describes.'
)


def sections(summary: Summary[ConformanceRow]) -> list[Section]:
    named = arms(summary)
    if not named:
        return []
    found: list[Section] = []
    for number, (title, names) in enumerate(tables.MATRICES.items(), 1):
        if matrix := tables.matrix(named, names, tables.with_evidence):
            how = "" if found else f"{_HOW_TO_READ}{once_note(summary.cells)} "
            caption = how + tables.legend(names)
            found.append(Section(f"matrix-{number}", title, caption, table=matrix))
    if (different := tables.differences(named)).rows:
        caption = (
            "The paper's verdicts are cited, not measured, and each is set beside the probe that "
            "comes nearest to how the paper reached it. These came out otherwise."
        )
        found.append(Section("differences", "Differences from the paper", caption, table=different))
    if 1 < len(named) <= _MOST_ARMS_SIDE_BY_SIDE:
        caption = (
            '* is documented. "in doubt" repeated nothing, and was held until an operator finished '
            "the run. An empty field is unsupported."
        )
        table = tables.probe_by_probe(named, cases=True)
        found.append(Section("probes", "Probe by probe", caption, table=table))
    for number, (label, cells) in enumerate(list(named.items())[:_MOST_ARMS_IN_DETAIL], 1):
        found.append(Section(f"evidence-{number}", label, "", table=tables.evidence(cells)))
    return found
