"""A whole search on one time axis: each run as a line, and below them each fault as a band."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from resumebench.analysis.drawing.figure_style import (
    INK,
    OUTCOME_COLOURS,
    outcome_marker,
    plain,
    translucent,
)
from resumebench.analysis.drawing.panels import new_figure
from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.labels import counted, spaced
from resumebench.analysis.measures import Disturbances, Taken
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.rules.table import by_run, judgements

# These bound the figure's size, however long the search was.
MOST_RUNS_PER_OUTCOME = 500
_BANDS_PER_LANE = 300
_FEW_RUNS = 80  # up to which each run's own faults are drawn on its line
_RUNS_PX, _LANE_PX = 300, 19


class _Run(NamedTuple):
    number: int
    name: str
    from_s: float
    until_s: float
    found: Judgement


class Band(NamedTuple):
    from_s: float
    until_s: float
    faults: list[Taken]


def history_figure(trial: TrialHistory) -> Any:
    runs, landed = list(_runs(trial)), Disturbances.of(trial).landed
    zero_s = min((run.from_s for run in runs), default=0)
    span_s = max([0.001, *(run.until_s - zero_s for run in runs)])
    lanes = dict(sorted(group_by(landed, lambda taken: taken.name).items()))
    lanes_px = _LANE_PX * max(1, len(lanes))
    figure, _ = new_figure(height=_RUNS_PX + lanes_px + 110)
    if len(runs) <= _FEW_RUNS:
        _faults_on_runs(figure, runs, landed, zero_s)
    own = group_by(landed, lambda taken: taken.run)
    for outcome, alike in group_by(runs, lambda run: run.found.outcome).items():
        shown = alike[:: -(-len(alike) // MOST_RUNS_PER_OUTCOME)]
        name, failed = f"{spaced(outcome)} ({len(alike):,})", outcome in VIOLATIONS
        figure.add_scatter(
            **_segments((r.from_s - zero_s, r.until_s - zero_s, r.number) for r in shown),
            line={"color": OUTCOME_COLOURS[outcome], "width": 2 if failed else 1.2},
            legendgroup=name,
            showlegend=False,
        )
        figure.add_scatter(
            x=[round(run.until_s - zero_s, 3) for run in shown],
            y=[run.number for run in shown],
            mode="markers",
            marker=outcome_marker(outcome, 11 if failed else 6 if len(runs) <= _FEW_RUNS else 3),
            name=name,
            legendgroup=name,
            hovertext=[_of_run(run, own.get(run.name, [])) for run in shown],
            hoverinfo="text",
            zorder=int(failed),
        )
    for place, faults in enumerate(lanes.values()):
        _lane(figure, place, bands(faults, span_s / _BANDS_PER_LANE), zero_s, span_s)
    split = lanes_px / (_RUNS_PX + lanes_px)
    figure.update_layout(
        barmode="overlay",
        xaxis={
            "title": {"text": "seconds since the first run began"},
            "anchor": "y2",
            "range": [-span_s / 100, span_s * 1.02],
        },
        yaxis={
            "title": {"text": "run", "standoff": 4},
            "domain": [split + 0.03, 1],
            "range": [len(runs) * 1.03 + 0.5, 0.5 - len(runs) * 0.03],
            "dtick": 1 if len(runs) < 8 else None,
        },
        yaxis2={
            "domain": [0, split],
            "tickvals": list(range(len(lanes))),
            "ticktext": [f"{plain(name)} ({len(faults):,}) " for name, faults in lanes.items()],
            "range": [max(1, len(lanes)) - 0.5, -0.5],
            "fixedrange": True,
        },
    )
    return figure


def bands(faults: Iterable[Taken], least_s: float) -> list[Band]:
    """Faults that begin within `least_s` of a band's beginning join it."""
    joined: list[Band] = []
    for taken in sorted(faults, key=lambda taken: taken.from_ns):
        from_s, until_s = taken.from_ns / 1e9, taken.until_ns / 1e9
        if joined and from_s < joined[-1].from_s + least_s:
            joined[-1].faults.append(taken)
            joined[-1] = joined[-1]._replace(until_s=max(joined[-1].until_s, until_s))
        else:
            joined.append(Band(from_s, until_s, [taken]))
    return joined


def _runs(trial: TrialHistory) -> Iterator[_Run]:
    """A run ends with its last request. The look that all runs get at the end is left out."""
    calls, found = group_by(trial.calls, lambda call: call.run), by_run(judgements(trial))
    for number, run in enumerate(trial.runs, 1):
        if own := [c for c in calls.get(run, ()) if c.method != "inspect"] or calls.get(run):
            until_ns = max(call.ended_ns for call in own)
            yield _Run(number, run, own[0].began_ns / 1e9, until_ns / 1e9, found[run])


def _segments(spans: Iterable[tuple[float, float, int]]) -> dict[str, Any]:
    x: list[float | None] = []
    y: list[int | None] = []
    for from_s, until_s, number in spans:
        x += [round(from_s, 3), round(until_s, 3), None]
        y += [number, number, None]
    return {"x": x, "y": y, "mode": "lines", "hoverinfo": "skip"}


def _faults_on_runs(figure: Any, runs: Sequence[_Run], landed: list[Taken], zero_s: float) -> None:
    numbers = {run.name: run.number for run in runs}
    figure.add_scatter(
        **_segments(
            (taken.from_ns / 1e9 - zero_s, taken.until_ns / 1e9 - zero_s, numbers[taken.run])
            for taken in landed
            if taken.run in numbers
        ),
        line={"color": translucent(INK, 0.25), "width": min(12, max(3, 220 / max(1, len(runs))))},
        name="a fault is in force",
        legendrank=2000,
    )


def _lane(figure: Any, place: int, joined: Sequence[Band], zero_s: float, span_s: float) -> None:
    figure.add_bar(
        orientation="h",
        yaxis="y2",
        y=[place] * len(joined),
        base=[round(band.from_s - zero_s, 3) for band in joined],
        # A band is at least wide enough to be seen and pointed at.
        x=[round(max(band.until_s - band.from_s, span_s / 400), 4) for band in joined],
        width=0.7,
        marker={"color": translucent(INK, 0.4), "line": {"width": 0}},
        showlegend=False,
        hovertext=[_of_band(band) for band in joined],
        hoverinfo="text",
    )


def _of_run(run: _Run, faults: Sequence[Taken]) -> str:
    lines = [f"<b>{plain(run.name)}</b>: {plain(run.found.evidence)}"]
    return "<br>".join(lines + [plain(_of_fault(taken)) for taken in faults[:6]])


def _of_band(band: Band) -> str:
    first, more = band.faults[0], len(band.faults) - 1
    told = plain(f"{_of_fault(first)}, in {first.run}")
    return told + (f"<br>and {counted(more, 'other')}" if more else "")


def _of_fault(taken: Taken) -> str:
    return taken.name + (f' at "{taken.at}"' if taken.at else "")
