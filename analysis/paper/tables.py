"""The tables at the head of the paper's report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.conformance.properties import abbreviations, spelled
from resumebench.analysis.paper.claim import Assessment, Incomplete
from resumebench.analysis.paper.claims import conformance
from resumebench.analysis.paper.claims.models import COMPANIONS, CONTRACT, ModelCheck, ModelRun
from resumebench.analysis.results import Summary
from resumebench.analysis.run import Published

_TONES = {"reproduced": "held", "differs": "inconclusive", "not run": "unsupported"}
_MATRICES = {
    CONTRACT: ("fault-matrix", "The model's fault matrix", "PC EO FD CV CO RD"),
    COMPANIONS: ("companions", "The further models", "PC EO FD CV CO-c CO-e RD liveness"),
}


def assessed(claims: Sequence[Assessment], explained: Sequence[Assessment]) -> Iterator[Section]:
    def table(first: str, assessed: Sequence[Assessment]) -> Table:
        return Table.of(
            {
                first: Entry(claim.cited, note=f"Rule: {claim.rule}"),
                "published": claim.published,
                "measured here": claim.measured,
                "result": Entry(claim.result, tone=_TONES[claim.result], note=claim.note),
            }
            for claim in assessed
        )

    caption = (
        'The published figures are those of Sajjad Khan, "Resume Means Resume", arXiv:2608.03836, '
        "from its text and its public artifact. In brackets is the section or the table of its "
        "third version. This project is independent of it. Each rule is fixed in the tool, ahead "
        "of the run."
    )
    yield Section("claims", "The paper's claims", caption, table=table("claim", claims))
    caption = (
        "Each changes one thing that we hold to be the cause of a difference, and tries the "
        "published result again. They are not counted among the claims above."
    )
    if explained:
        ours = table("explanation", explained)
        yield Section("explanations", "Why claims differ", caption, table=ours)


def pairs(summaries: Mapping[str, Summary[Any]], published: Published) -> Iterator[Section]:
    names = (conformance.CONFORMANCE, conformance.VARIANTS)
    caption = "Our verdicts on the cells that the paper probed, as its Table 7 compares them."
    headers = ["pair", "probed in both, and differs", "fails in the only one probed"]
    if not summaries.keys() >= set(names):
        return
    with suppress(Incomplete):
        found = conformance.pairs(published, *(summaries[name] for name in names))
        rows = [[pair, *(", ".join(map(spelled, some)) for some in found[pair])] for pair in found]
        yield Section("pairs", "The frameworks, pair by pair", caption, table=Table(headers, rows))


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


def beyond(summaries: Mapping[str, Summary[Any]]) -> Iterator[Section]:
    topics = {
        "window": "The window's line",
        "gate-cost" if "gate-cost" in summaries else "overhead": "A gate's cost",
        "crashes": "The gates under crashes",
    }
    rows = [[topic, summaries[n].conclusion] for n, topic in topics.items() if n in summaries]
    probed = summaries[name].measured if (name := conformance.CONFORMANCE) in summaries else ()
    storing = [  # the subjects that the paper did not put through this probe
        cell.subject.replace("==", " ")
        for cell in probed
        if (cell.probe, cell.gate, cell.paper_verdict) == ("invalid-write", "none", None)
        if "without an error" in cell.evidence and cell.worst == "property_violated"
    ]
    if storing:
        told = f"None in a list of strings is stored without an error by {', '.join(storing)}."
        rows.append(["A stricter probe of checkpoint validity", told])
    if rows:
        caption = "What this suite measures in addition. Each has its own chapter below."
        table = Table(["question", "finding"], rows)
        yield Section("beyond", "Beyond the paper", caption, table=table)
