"""All that a page says about one run. A page holds one chapter, or several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.table import figures_of, reading_of
from resumebench.analysis.labels import VERDICT_SIGNS, abridged, arm_label, outcomes_label
from resumebench.analysis.reading import Row, Summary, measured
from resumebench.analysis.report import hosts_figures
from resumebench.analysis.report.timeline import timeline_of
from resumebench.analysis.run import Manifest, Run

MOST_ROWS = 600
# These keep a page small whatever the run: cells share the events, and each gets a fair few.
_EVENTS_PER_CHAPTER = 250_000
_MOST_EVENTS = 1_200


@dataclass(frozen=True)
class Chapter:
    folder: str  # the run folder, seen from the page; empty if the page lies in it
    manifest: Manifest
    summary: Summary
    sections: Sequence[Section]
    cells: Section
    samples: list[dict[str, Any]]  # by cell: what its timeline shows
    featured: int | None  # the cell whose timeline is open from the start

    @property
    def verdicts(self) -> dict[str, int]:
        counts = Counter(cell["verdict"] for cell in self.summary["cells"])
        return {verdict: counts[verdict] for verdict in VERDICT_SIGNS if counts[verdict]}

    @property
    def shared_keys(self) -> Row:
        keys = [key for key in self.summary["keys"] if key not in self.summary["axes"]]
        return {key: self.summary["cells"][0][key] for key in keys}


def chapter_of(
    run: Run, summary: Summary, folder: str = "", first: Sequence[Section] = ()
) -> Chapter:
    """`first` are sections to show before the kind's own."""
    sections = [
        *first,
        *figures_of(summary["kind"])(run, summary),
        *hosts_figures.sections(run, summary),
    ]
    cells, samples = _cell_table(summary), _samples(run, summary)
    return Chapter(folder, run.manifest, summary, sections, cells, samples, _featured(summary))


def _cell_table(summary: Summary) -> Section:
    columns, cells = reading_of(summary["kind"]).columns, summary["cells"]
    with_figures = {cell["cell"] for cell in measured(summary)}
    rows: list[list[Entry | str]] = [
        [
            Entry(str(cell["cell"]), cell["cell"]),
            *(str(cell[key]) for key in summary["axes"]),
            *(column.show(cell) if cell["cell"] in with_figures else "" for column in columns),
            outcomes_label(cell),
            Entry(cell["verdict"], cell["cell"], cell["verdict"], _evidence(cell)),
        ]
        for cell in abridged(cells, MOST_ROWS)
    ]
    caption = "A verdict links to the timeline of the trial that shows it best."
    if len(rows) < len(cells):
        caption += (
            f" These are {len(rows):,} of {len(cells):,} cells, taken evenly from each verdict."
            " cells.csv has them all, and a timeline opens any cell by its number."
        )
    headers = ["cell", *summary["axes"], *(c.title for c in columns), "trials", "verdict"]
    return Section("cells", "Every cell", caption, table=Table(headers, rows))


def _evidence(cell: Row) -> str:
    if cell["verdict"] != "held":
        return str(cell["evidence"])
    most = cell["violation_rate_ci"][1]
    bound = f"0 of {cell['tested_trials']:,} tested failed: rate below {100 * most:.3g}%"
    return bound if set(cell["outcomes"]) == {"once"} else f"{cell['evidence']}; {bound}"


def _samples(run: Run, summary: Summary) -> list[dict[str, Any]]:
    trials = {trial.id: trial for trial in run.history}
    judge = reading_of(summary["kind"]).judge
    most_events = min(_MOST_EVENTS, _EVENTS_PER_CHAPTER // max(1, len(summary["cells"])))
    samples = []
    for cell in summary["cells"]:
        sample = {
            "label": arm_label(cell, summary["axes"] or ["subject", "backend", "gate"]),
            "verdict": cell["verdict"],
            "evidence": cell["evidence"],
            "outcomes": outcomes_label(cell),
        }
        if trial := trials.get(cell["sample_trial"]):
            timeline = timeline_of(trial, most_events)
            sample |= {
                "trial": trial.id,
                "outcome": judge(trial).outcome.replace("_", " "),
                "events": [event[:-1] for event in timeline.events],
                "left_out": timeline.left_out,
            }
        samples.append(sample)
    return samples


def _featured(summary: Summary) -> int | None:
    """A violation if there is one, and of those the most reliable that is still easy to read."""

    def appeal(cell: Row) -> tuple[bool, int, int]:
        untroubled = cell["outcomes"].get("once", 0)
        return cell["verdict"] == "violated", -untroubled, -abs(cell.get("racers", 4) - 4)

    cells = [cell for cell in summary["cells"] if cell["sample_trial"]]
    return int(max(cells, key=appeal)["cell"]) if cells else None
