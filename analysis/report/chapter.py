"""All that a page says about one run. A page holds one chapter, or several."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.table import figures_of
from resumebench.analysis.labels import VERDICT_SIGNS, outcomes_label, spaced
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.report import hardware_table, hosts_figures
from resumebench.analysis.report.timeline import timeline_of
from resumebench.analysis.results import Row, Summary, abridged

MOST_ROWS = 600
# These keep a page small whatever the run: cells share the events, and each gets a fair few.
_EVENTS_PER_CHAPTER = 250_000
_MOST_EVENTS = 1_200


class Chapter:
    def __init__(self, summary: Summary[Row], folder: str = "", first: Iterable[Section] = ()):
        """`folder` is the run's, seen from the page. `first` come before the kind's sections."""
        self.summary, self.folder, manifest = summary, folder, summary.run.manifest
        self.sections = [*first, *sections_of(summary)]
        self.cells = cell_table(summary)
        most_events = min(_MOST_EVENTS, _EVENTS_PER_CHAPTER // max(1, len(summary.cells)))
        self.samples = [sample_of(summary, c, c.sample_trial, most_events) for c in summary.cells]
        # The cell whose timeline is open from the start.
        shown = max((c for c in summary.cells if c.sample_trial), key=_appeal, default=None)
        self.featured = shown.number if shown else None
        counts = Counter[str](cell.verdict for cell in summary.cells)
        self.verdicts = {verdict: counts[verdict] for verdict in VERDICT_SIGNS if counts[verdict]}
        varied = manifest.axes()
        self.shared_keys = {k: v for k, v in manifest.first_cell().items() if k not in varied}


def sections_of(summary: Summary[Row]) -> list[Section]:
    own = figures_of(summary.run.manifest.kind)(summary) if summary.detailed else ()
    return [*hardware_table.sections(summary, MOST_ROWS), *own, *hosts_figures.sections(summary)]


def cell_table(summary: Summary[Row]) -> Section:
    columns, cells = summary.columns, summary.cells
    rows: list[list[Entry | str]] = [
        [
            Entry(str(cell.number), cell.number),
            *(str(cell.keys[key]) for key in summary.axes),
            *summary.columns_of(cell),
            outcomes_label(cell.outcomes),
            Entry(cell.verdict, cell.number, cell.verdict, _evidence(cell)),
        ]
        for cell in abridged(cells, MOST_ROWS)
    ]
    caption = "A verdict links to the timeline of the trial that shows it best."
    if len(rows) < len(cells):
        caption += (
            f" These are {len(rows):,} of {len(cells):,} cells, taken evenly from each verdict."
            " cells.csv has them all, and a timeline opens any cell by its number."
        )
    headers = ["cell", *summary.axes, *columns, "trials", "verdict"]
    return Section("cells", "Every cell", caption, table=Table(headers, rows))


def _evidence(cell: Row) -> str:
    if broken := cell.broken_rules:
        return f"{cell.evidence} (broke: {', '.join(broken)})"
    if cell.verdict != Verdict.HELD or not cell.violation_rate_ci:
        return cell.evidence
    most = cell.violation_rate_ci[1]
    bound = f"0 of {cell.tested_trials:,} tested failed: rate below {100 * most:.3g}%"
    return bound if set(cell.outcomes) == {"once"} else f"{cell.evidence}; {bound}"


def sample_of(
    summary: Summary[Row], cell: Row, trial_id: str | None, most_events: int = _MOST_EVENTS
) -> dict[str, Any]:
    sample: dict[str, Any] = {
        "label": cell.label(summary.axes or ["subject", "backend", "gate"]),
        "verdict": cell.verdict,
        "evidence": cell.evidence,
        "outcomes": outcomes_label(cell.outcomes),
    }
    if trial := cell.recorded.named(trial_id):
        timeline = timeline_of(summary.as_shown(trial), most_events)
        sample |= {"trial": trial.id, "outcome": spaced(cell.judged[trial.id][0].outcome)}
        sample |= {
            "events": [event[:-1] for event in timeline.events],
            "left_out": timeline.left_out,
        }
    return sample


def _appeal(cell: Row) -> tuple[bool, int, int]:
    """A violation if there is one, and of those the most reliable that is still easy to read."""
    untroubled, racers = cell.outcomes[Outcome.ONCE], cell.keys.get("racers", 4)
    return cell.verdict == Verdict.VIOLATED, -untroubled, -abs(racers - 4)
