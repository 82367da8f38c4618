"""The claims of the paper's conformance table, and the pairwise table that follows from it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from resumebench.analysis.kinds.conformance.properties import spelled
from resumebench.analysis.kinds.conformance.results import ConformanceRow, ConformanceSummary
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.paper.claim import Claim, Incomplete, Measured, first, row_of
from resumebench.analysis.results import Summary
from resumebench.analysis.run import Published

CONFORMANCE, ON_POSTGRES, VARIANTS = "conformance", "conformance-postgres", "conformance-variants"

Cited = Mapping[str, str]  # a row of conformance.csv
Profile = dict[str, set[str]]  # by property: the ways in which its probes came out
Differences = tuple[list[str], list[str]]

# The settings that another experiment than `conformance` runs, and how a claim names them.
_ELSEWHERE = {
    "postgres": (ON_POSTGRES, " on Postgres"),
    "memory": (VARIANTS, " in memory"),
    "two-steps": (VARIANTS, " with two steps"),
}
_NAMES = {"crewai": "crewai with @persist", "crewai-checkpoint": "crewai with CheckpointConfig"}
ON_EVENTS = (
    "This is with checkpoints on method_execution_finished. Our explanation tries all events."
)
_UNCORRECTED = (
    "This folder's copy of the published verdicts is from before they were corrected against the "
    "paper's text. A new run has the right ones."
)


def _label(row: Cited) -> str:
    return row["verdict"] if row.get("label", "holds") == "holds" else row["label"]


def _agrees(row: Cited, cell: ConformanceRow) -> bool:
    if _label(row) == "documented" and not cell.documented:
        return False
    if _label(row) == "undocumented" and (cell.documented or not cell.repeated_finished):
        return False
    return cell.verdict == row["verdict"]


def _tally(labels: Sequence[str]) -> str:
    return ", ".join(f"{labels.count(name)} {name}" for name in sorted(set(labels)))


def _cell_for(row: Cited, cells: Sequence[ConformanceRow]) -> ConformanceRow:
    return first(cell for cell in cells if cell.stands_for(row) and cell.valid)


def _verdicts(summary: ConformanceSummary, published: Published, rows: list[Cited]) -> Measured:
    """Each probe that stands for a published verdict gives that verdict. Documented needs the
    subject to cite its framework's words, and undocumented needs finished work to run again."""
    pairs = [(row, _cell_for(row, summary.detailed)) for row in rows]
    others = [(row, cell) for row, cell in pairs if not _agrees(row, cell)]
    labels = [_label(row) if _agrees(row, cell) else cell.verdict for row, cell in pairs]
    notes = [
        f"For {spelled(row['property'])}, {cell.probe} is {cell.verdict}: {cell.evidence}."
        for row, cell in others
    ]
    notes += [ON_EVENTS] if others and rows[0]["subject"] == "crewai-checkpoint" else []
    notes += [] if "label" in rows[0] else [_UNCORRECTED]
    return Measured(_tally(labels), not others, " ".join(notes))


def pairs(published: Published, *summaries: Summary[ConformanceRow]) -> dict[str, Differences]:
    """The frameworks of Table 5 as measured here, by the probes that stand for its verdicts."""
    cells = [cell for summary in summaries for cell in summary.detailed]
    found: dict[str, Profile] = {}
    for row in (row for row in published[CONFORMANCE] if row["where"].startswith("Table 5")):
        if (cell := _cell_for(row, cells)).verdict == Verdict.INCONCLUSIVE:
            raise Incomplete
        profile = found.setdefault(row["subject"].removesuffix("-checkpoint"), {})
        ways = profile.setdefault(row["property"].partition("-")[0], set())
        ways.add("documented" if cell.documented else cell.verdict)
    return {f"{a} and {b}": differences(found[a], found[b]) for a, b in combinations(found, 2)}


def differences(one: Profile, other: Profile) -> Differences:
    """The properties probed in both that differ, and those that fail in the only one probed."""
    both = {**one, **other}
    shared = [name for name in one if name in other and one[name] != other[name]]
    lone = [n for n in both if (n in one) != (n in other) and both[n] != {Verdict.HELD}]
    return shared, lone


def _pairs(ours: ConformanceSummary, published: Published, more: ConformanceSummary) -> Measured:
    """The same two counts, from our verdicts. A pair differs if a property came out differently
    in the two, or failed in the only one that the paper probed."""
    found = pairs(published, ours, more).values()
    differ, shared = sum(map(any, found)), sum(bool(shared) for shared, _ in found)
    theirs = row_of(published, "further", name="pairs")
    text = f"{differ} of {len(found)} pairs differ; {shared} on a cell probed in both"
    return Measured(text, (differ, shared) == (int(theirs["differ"]), int(theirs["shared"])))


def claims(published: Published) -> Iterator[Claim]:
    cited: dict[tuple[str, str], list[Cited]] = {}
    for row in published[CONFORMANCE]:
        for setting in row.get("settings", "").split() or [""]:
            cited.setdefault((row["subject"], setting), []).append(row)
    for (subject, setting), rows in cited.items():
        experiment, how = _ELSEWHERE.get(setting, (CONFORMANCE, ""))
        text = f"The verdicts on {_NAMES.get(subject, subject)}{how}"
        tally, where = _tally(list(map(_label, rows))), rows[0].get("where", "").partition(";")[0]
        yield Claim(experiment, text, _verdicts, tally, where, given={"rows": rows})
    yield Claim(CONFORMANCE, "No two frameworks are alike", _pairs, row="pairs", also=(VARIANTS,))
