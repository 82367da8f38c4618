"""The tables at the head of the paper's report."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.conformance.properties import abbreviations, spelled
from resumebench.analysis.paper.assessment import Assessment
from resumebench.analysis.paper.claims import verdicts
from resumebench.analysis.paper.claims.claim import Incomplete
from resumebench.analysis.paper.claims.models import COMPANIONS, CONTRACT, ModelCheck, ModelRun
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import Published

_TONES = {"reproduced": "held", "differs": "inconclusive", "not run": "unsupported"}
_MATRICES = {
    CONTRACT: ("fault-matrix", "The model's fault matrix", "PC EO FD CV CO RD"),
    COMPANIONS: ("companions", "The further models", "PC EO FD CV CO-c CO-e RD liveness"),
}


def _assessed(assessed: Sequence[Assessment], first: str) -> Table:
    rows: list[list[Entry | str]] = [
        [
            Entry(claim.cited, note=f"Rule: {claim.rule}"),
            claim.published,
            claim.measured,
            Entry(claim.result, tone=_TONES[claim.result], note=claim.note),
        ]
        for claim in assessed
    ]
    return Table([first, "published", "measured here", "result"], rows)


def claims_table(assessed: Sequence[Assessment]) -> Section:
    caption = (
        'The published figures are those of Sajjad Khan, "Resume Means Resume", arXiv:2608.03836, '
        "from its text and its public artifact. In brackets is the section or the table of its "
        "third version. This project is independent of it. Each rule is fixed in the tool, ahead "
        "of the run."
    )
    return Section("claims", "The paper's claims", caption, table=_assessed(assessed, "claim"))


def explanations_table(assessed: Sequence[Assessment]) -> Section | None:
    caption = (
        "Each changes one thing that we hold to be the cause of a difference, and tries the "
        "published result again. They are not counted among the claims above."
    )
    table = _assessed(assessed, "explanation")
    return Section("explanations", "Why claims differ", caption, table=table) if assessed else None


def pairs(summaries: Mapping[str, Summary[Any]], published: Published) -> Section | None:
    names = (verdicts.CONFORMANCE, verdicts.VARIANTS)
    if not summaries.keys() >= set(names):
        return None
    try:
        profiles = verdicts.profiles(published, *(summaries[name] for name in names))
    except Incomplete:
        return None
    rows = []
    for one, other in itertools.combinations(profiles, 2):
        found = verdicts.differences(profiles[one], profiles[other])
        rows.append([f"{one} and {other}", *(", ".join(map(spelled, some)) for some in found)])
    caption = "Our verdicts on the cells that the paper probed, as its Table 7 compares them."
    table = Table(["pair", "probed in both, and differs", "fails in the only one probed"], rows)
    return Section("pairs", "The frameworks, pair by pair", caption, table=table)


def fault_matrix(name: str, model: ModelCheck, published: Published) -> Section:
    theirs = {row["fault"]: row["breaks"].split() for row in published[name]}
    anchor, title, listed = _MATRICES[name]
    properties = listed.split()

    def entry(check: ModelRun, name: str) -> Entry:
        broken = name in check.violated
        note = "" if broken == (name in theirs.get(check.title, ())) else "not as published"
        return Entry("breaks" if broken else "holds", None, "violated" if broken else "held", note)

    rows: list[list[Entry | str]] = [
        [check.title, *(entry(check, n) for n in properties), f"{check.distinct_states:,}"]
        for check in model.checks
    ]
    bounds = ", ".join(f"{name} {bound}" for name, bound in model.bounds.items())
    caption = (
        f"Our model of the paper's contract, checked exhaustively within these bounds: {bounds}. "
        "A result that differs from the paper's is marked. This is not a proof. "
    ) + abbreviations(properties)
    return Section(anchor, title, caption, table=Table(["fault", *properties, "states"], rows))


def beyond(summaries: Mapping[str, Summary[Row]]) -> Section | None:
    topics = {
        "window": "The window's line",
        "gate-cost" if "gate-cost" in summaries else "overhead": "A gate's cost",
        "crashes": "The gates under crashes",
    }
    rows = [[topic, summaries[n].conclusion] for n, topic in topics.items() if n in summaries]
    if storing := _storing_ill_typed(summaries.get(verdicts.CONFORMANCE)):
        told = f"None in a list of strings is stored without an error by {', '.join(storing)}."
        rows.append(["A stricter probe of checkpoint validity", told])
    caption = "What this suite measures in addition. Each has its own chapter below."
    table = Table(["question", "finding"], rows)
    return Section("beyond", "Beyond the paper", caption, table=table) if rows else None


def _storing_ill_typed(summary: Summary[Any] | None) -> list[str]:
    """The subjects that the paper did not put through this probe."""
    return [
        cell.subject.replace("==", " ")
        for cell in (summary.measured if summary else ())
        if (cell.probe, cell.gate, cell.paper_verdict) == ("invalid-write", "none", None)
        and "without an error" in cell.evidence
        and cell.worst == "property_violated"
    ]
