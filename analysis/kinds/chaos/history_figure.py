"""A whole search on one time axis: each run as a line, and below them each fault as a band."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import Panel, new_figure
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.labels import counted, spaced
from resumebench.analysis.measures import Disturbances
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.rules.table import by_run, judgements

# These bound the figure's size, however long the search was.
MOST_RUNS_PER_OUTCOME = 500
_BANDS_PER_LANE = 300
_FEW_RUNS = 80  # up to which each run's own faults are drawn on its line
_RUNS_PX, _LANE_PX = 300, 19


def history_figure(trial: TrialHistory) -> Any:
    runs, faults = _runs_and_faults(trial)
    span_s, lanes = max(0.001, runs.until_s.max()), faults.groupby("sort")
    lanes_px = _LANE_PX * max(1, len(lanes))
    height = _RUNS_PX + lanes_px + 110
    figure, panel = new_figure("seconds since the first run began", "run", height)
    if len(runs) <= _FEW_RUNS:
        spans = _segments(faults.join(runs.number, on="run"))
        shade, width = style.translucent(style.INK, 0.25), min(12, max(3, 220 / len(runs)))
        panel.line("a fault is in force", spans, shade, width, legendrank=2000, hoverinfo="skip")
    _draw_runs(panel, runs, faults)
    for place, (_, lane) in enumerate(lanes):
        _draw_lane(figure, place, lane, span_s)
    split, names = lanes_px / (_RUNS_PX + lanes_px), [f"{n} ({len(lane):,}) " for n, lane in lanes]
    return figure.update_layout(
        barmode="overlay",
        xaxis={"anchor": "y2", "range": [-span_s / 100, span_s * 1.02]},
        yaxis={"title_standoff": 4, "domain": [split + 0.03, 1]},
        yaxis_dtick=1 if len(runs) < 8 else None,
        yaxis_range=[len(runs) * 1.03 + 0.5, 0.5 - len(runs) * 0.03],
        yaxis2={"domain": [0, split], "fixedrange": True},
        yaxis2_range=[max(1, len(lanes)) - 0.5, -0.5],
        yaxis2_tickvals=list(range(len(lanes))),
        yaxis2_ticktext=list(map(style.plain, names)),
    )


def _runs_and_faults(trial: TrialHistory) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A run ends with its last request. The look that all runs get at the end is left out."""
    found, times = by_run(judgements(trial)), ["from_s", "until_s"]
    requests = [(c.run, c.began_ns, c.ended_ns) for c in trial.calls if c.method != "inspect"]
    spans = pd.DataFrame(requests, columns=["run", *times]).groupby("run")
    runs = pd.DataFrame(
        [(n, found[run].outcome, found[run].evidence) for n, run in enumerate(trial.runs, 1)],
        pd.Index(trial.runs),
        ["number", "outcome", "evidence"],
    ).join(spans.agg({"from_s": "min", "until_s": "max"}), how="inner")
    landed = [
        (t.run, t.name, f'{t.name} at "{t.at}"' if t.at else t.name, t.from_ns, t.until_ns)
        for t in Disturbances.of(trial).landed
    ]
    faults = pd.DataFrame(landed, columns=["run", "sort", "told", *times])
    for table in (faults, runs):
        table[times] = ((table[times].astype(float) - runs.from_s.min()) / 1e9).round(3)
    return runs, faults


def _segments(spans: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
    for span in spans.itertuples():
        yield from ((span.from_s, span.number), (span.until_s, span.number), (None, None))


def _draw_runs(panel: Panel, runs: pd.DataFrame, faults: pd.DataFrame) -> None:
    met = faults.groupby("run").head(6).groupby("run").told.agg(list)
    for outcome, alike in runs.groupby("outcome", sort=False):
        shown, failed = alike[:: -(-len(alike) // MOST_RUNS_PER_OUTCOME)], outcome in VIOLATIONS
        name, size = f"{spaced(str(outcome))} ({len(alike):,})", 6 if len(runs) <= _FEW_RUNS else 3
        marker = style.outcome_marker(str(outcome), 11 if failed else size)
        look = {"legendgroup": name, "hoverinfo": "skip"}
        panel.line(None, _segments(shown), marker["color"], 2 if failed else 1.2, **look)
        told = ([f"{run}: {said}", *met.get(run, [])] for run, said in shown.evidence.items())
        texts = ["<br>".join(map(style.plain, lines)) for lines in told]
        dots = zip(shown.until_s, shown.number, strict=True)
        panel.markers(name, dots, marker, hovertext=texts, hoverinfo="text", zorder=int(failed))


def _draw_lane(figure: Any, place: int, faults: pd.DataFrame, span_s: float) -> None:
    """Faults that begin close together share a band."""
    joined = faults.sort_values("from_s").groupby(faults.from_s // (span_s / _BANDS_PER_LANE))
    bands, others = joined.first(), joined.size() - 1
    more = others.map(lambda n: f"<br>and {counted(n, 'other')}" if n else "")
    figure.add_bar(
        orientation="h",
        yaxis="y2",
        y=[place] * len(bands),
        base=list(bands.from_s),
        # A band is at least wide enough to be seen and pointed at.
        x=list((joined.until_s.max() - bands.from_s).clip(span_s / 400).round(4)),
        width=0.7,
        marker={"color": style.translucent(style.INK, 0.4), "line": {"width": 0}},
        showlegend=False,
        hovertext=list((bands.told + ", in " + bands.run).map(style.plain) + more),
        hoverinfo="text",
    )
