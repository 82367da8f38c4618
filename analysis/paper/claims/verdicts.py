"""The claims of the paper's conformance table, and the pairwise table that follows from it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from resumebench.analysis.kinds.conformance.properties import spelled
from resumebench.analysis.kinds.conformance.results import ConformanceRow
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.paper.claims.claim import Claim, Incomplete, Measured, figures_of, further
from resumebench.analysis.results import Summary
from resumebench.analysis.run import Published

CONFORMANCE, ON_POSTGRES, VARIANTS = "conformance", "conformance-postgres", "conformance-variants"

Cited = Mapping[str, str]  # a row of conformance.csv
Profile = Mapping[str, set[str]]  # by property: the ways in which its probes came out

# The settings that another experiment than `conformance` runs, and how a claim names them.
_ELSEWHERE = {
    "postgres": (ON_POSTGRES, " on Postgres"),
    "memory": (VARIANTS, " in memory"),
    "two-steps": (VARIANTS, " with two steps"),
}
_NAMES = {"crewai": "crewai with @persist", "crewai-checkpoint": "crewai with CheckpointConfig"}
_RULE = (
    "Each probe that stands for a published verdict gives that verdict. Documented needs the "
    "subject to cite its framework's words, and undocumented needs finished work to run again."
)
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
    found = [cell for cell in cells if cell.stands_for(row) and cell.valid]
    if not found:
        raise Incomplete
    return found[0]


def _verdicts(published: Published, subject: str, setting: str) -> Claim:
    experiment, how = _ELSEWHERE.get(setting, (CONFORMANCE, ""))
    rows = [
        r for r in published[CONFORMANCE] if r["subject"] == subject and setting in _settings(r)
    ]

    def ours(summary: Summary[ConformanceRow], published: Published) -> Measured:
        pairs = [(row, _cell_for(row, summary.detailed)) for row in rows]
        others = [(row, cell) for row, cell in pairs if not _agrees(row, cell)]
        labels = [_label(row) if _agrees(row, cell) else cell.verdict for row, cell in pairs]
        notes = [
            f"For {spelled(row['property'])}, {cell.probe} is {cell.verdict}: {cell.evidence}."
            for row, cell in others
        ]
        notes += [ON_EVENTS] if others and subject == "crewai-checkpoint" else []
        notes += [] if "label" in rows[0] else [_UNCORRECTED]
        return Measured(_tally(labels), not others, " ".join(notes))

    text = f"The verdicts on {_NAMES.get(subject, subject)}{how}"
    where = rows[0].get("where", "").partition(";")[0]
    return Claim(experiment, text, _RULE, _tally([_label(row) for row in rows]), ours, where)


def _settings(row: Cited) -> list[str]:
    return row.get("settings", "").split() or [""]


def profiles(published: Published, *summaries: Summary[ConformanceRow]) -> dict[str, Profile]:
    """Each framework of Table 5 as measured here, by the probes that stand for its verdicts."""
    cells = [cell for summary in summaries for cell in summary.detailed]
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in published[CONFORMANCE]:
        if row["where"].startswith("Table 5"):
            if (cell := _cell_for(row, cells)).verdict == Verdict.INCONCLUSIVE:
                raise Incomplete
            framework = row["subject"].removesuffix("-checkpoint")
            name = row["property"].partition("-")[0]
            found[framework][name].add("documented" if cell.documented else cell.verdict)
    return {framework: dict(profile) for framework, profile in found.items()}


def differences(one: Profile, other: Profile) -> tuple[list[str], list[str]]:
    """The properties probed in both that differ, and those that fail in the only one probed."""
    both = {**one, **other}
    shared = [name for name in one if name in other and one[name] != other[name]]
    lone = [n for n in both if (n in one) != (n in other) and both[n] != {Verdict.HELD}]
    return shared, lone


def _pairs(
    summary: Summary[ConformanceRow], published: Published, variants: Summary[ConformanceRow]
) -> Measured:
    found = profiles(published, summary, variants).values()
    pairs = [differences(one, other) for one, other in itertools.combinations(found, 2)]
    differ, shared = sum(map(any, pairs)), sum(bool(shared) for shared, _ in pairs)
    theirs = figures_of(published, "pairs")
    text = f"{differ} of {len(pairs)} pairs differ; {shared} on a cell probed in both"
    return Measured(text, (differ, shared) == (int(theirs["differ"]), int(theirs["shared"])))


def claims(published: Published) -> Iterator[Claim]:
    rows = published[CONFORMANCE]
    for subject, setting in dict.fromkeys((r["subject"], s) for r in rows for s in _settings(r)):
        yield _verdicts(published, subject, setting)
    rule = (
        "The same two counts, from our verdicts. A pair differs if a property came out "
        "differently in the two, or failed in the only one that the paper probed."
    )
    for claim in further(
        published, "pairs", CONFORMANCE, "No two frameworks are alike", rule, _pairs
    ):
        yield replace(claim, also=(VARIANTS,))
