"""The figures of a race."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import facets, new_figure
from resumebench.analysis.drawing.pivot import grid
from resumebench.analysis.drawing.section import Section
from resumebench.analysis.kinds.race import dose_figures
from resumebench.analysis.kinds.race.results import DOSES, RaceRow, RaceSummary
from resumebench.analysis.labels import setting_label
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.results import Row, grouped

_MOST_BARS = 48
_MOST_LABELLED_SQUARES = 12  # along one side of a heat map
_UNTESTED = "once, but no racers overlapped"


def sections(summary: RaceSummary) -> list[Section]:
    if not (cells := summary.measured):
        return []
    axes = summary.axes
    drawn = [
        _gates(summary.cells, axes),
        # With one number of racers and a dose to show instead, each panel would hold one point.
        _against_racers(cells, axes) if "racers" in axes or not DOSES.keys() & axes else None,
        dose_figures.dose_response(cells, summary),
        _heat_map(cells, axes),
        dose_figures.window_fit(cells, summary),
    ]
    return [section for section in drawn if section]


def _endings(cells: Sequence[Row]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cell in cells:
        untested = min(len(cell.valid) - cell.tested_trials, cell.outcomes[Outcome.ONCE])
        counts.update(cell.outcomes)
        counts.update({"once": -untested, _UNTESTED: untested})
    return counts


def _gates(cells: Sequence[Row], axes: Sequence[str]) -> Section:
    keys = [*(key for key in axes if key not in (*DOSES, "gate")), "gate"]
    groups = grouped([cell for cell in cells if cell.trials], keys)
    # Arms that differ only in their gate stand together.
    peers = list(dict.fromkeys(arm[:-1] for arm in groups))
    arms = [groups[arm] for arm in sorted(groups, key=lambda arm: peers.index(arm[:-1]))]
    shown = arms[:_MOST_BARS]
    endings = [_endings(arm) for arm in shown]
    labels = [style.wrapped(arm[0].label(keys), 44) + " " for arm in shown]
    figure, _ = new_figure("share of trials", height=96 + 42 * len(shown))
    for name, colour in {**style.OUTCOME_COLOURS, _UNTESTED: "#c3d3e2"}.items():
        if not any(counts[name] for counts in endings):
            continue
        words = name.replace("_", " ")
        figure.add_bar(
            name=words,
            orientation="h",
            y=list(range(len(shown))),
            x=[counts[name] / counts.total() for counts in endings],
            text=[f"{counts[name]:,} {words.partition(',')[0]}" for counts in endings],
            hovertext=[f"{counts[name]:,} of {counts.total():,}: {words}" for counts in endings],
            hoverinfo="text",
            customdata=[_example(arm, name) for arm in shown],
            marker={"color": colour, "line": {"color": "white", "width": 1}},
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            textfont_color=style.INK if name == _UNTESTED else "white",
        )
    figure.update_layout(barmode="stack", bargap=0.25, legend_traceorder="normal")
    figure.update_layout(uniformtext={"mode": "hide", "minsize": 11})
    figure.update_xaxes(tickformat=".0%", range=[0, 1])
    figure.update_yaxes(tickvals=list(range(len(shown))), ticktext=labels, autorange="reversed")
    caption = "How each arm's trials ended."
    if pooled := [key for key in axes if key in DOSES]:
        caption += f" A bar adds up all values of {', '.join(pooled)}; later figures part them."
    if len(shown) < len(arms):
        caption += f" These are the first {len(shown)} of {len(arms):,} arms."
    title = "Gate against no gate" if "gate" in axes else "How the trials ended"
    return Section("gates", title, caption, figure)


def _example(cells: Sequence[Row], ending: str) -> int:
    return max(cells, key=lambda cell: _endings([cell])[ending]).number


def _against_racers(cells: Sequence[RaceRow], axes: Sequence[str]) -> Section:
    keys = [key for key in axes if key not in ("racers", "gate")]
    figure, groups, note = facets(cells, keys, "racers", "mean emissions", 190)
    racers = sorted({cell.racers for cell in cells})
    most = max(racers[-1], *(cell.mean_emissions for cell in cells))
    gates = list(dict.fromkeys(cell.gate for cell in cells))
    for panel, group in groups:
        panel.diagonal("every racer pays", 1, most)
        for (gate,), series in grouped(group, ["gate"]).items():
            series = sorted(series, key=lambda cell: cell.racers)
            aside = (gates.index(gate) - (len(gates) - 1) / 2) * most / 70
            dots = [(cell.racers + aside, cell.mean_emissions, cell.number) for cell in series]
            name, marker = style.plain(setting_label("gate", gate)), style.gate_marker(gate)
            bars = dose_figures.emission_bars(series, axes, marker["color"])
            panel.markers(name, dots, marker, mode="lines+markers", line_width=1.5, **bars)
    figure.update_xaxes(range=[0.5, most * 1.06], tickvals=racers if len(racers) <= 8 else None)
    figure.update_yaxes(range=[0, most * 1.08], dtick=1 if most <= 5 else None)
    caption = (
        "How often the approved step fired, with 95% intervals over trials. It should fire once, "
        "however many workers answer."
    )
    return Section("emissions", "Emissions against racers", caption + note, figure)


def _heat_map(cells: Sequence[RaceRow], axes: Sequence[str]) -> Section | None:
    if not DOSES.keys() & axes:
        return None
    across = "node_ms" if "node_ms" in axes and "jitter_ms" not in axes else "jitter_ms"
    up = "racers" if "racers" in axes or across == "node_ms" else "node_ms"
    keys = [key for key in axes if key not in (across, up)]
    xs, ys = (sorted({cell.keys[key] for cell in cells}) for key in (across, up))
    height = max(60, min(240, 36 * len(ys)))
    figure, groups, note = facets(cells, keys, DOSES[across], DOSES[up], height)
    small = max(len(xs), len(ys)) <= _MOST_LABELLED_SQUARES
    for panel, group in groups:
        rows = grid(((c.keys[up], c.keys[across], c) for c in group), ys, xs).to_numpy()
        figure.add_heatmap(
            x=list(map(str, xs)),
            y=list(map(str, ys)),
            z=[[cell and _extra_share(cell) for cell in row] for row in rows],
            text=[[f"{cell.saturation:.2f}" if cell else "" for cell in row] for row in rows],
            texttemplate="%{text}" if small else None,
            textfont_size=12 if len(xs) <= 6 else 9,
            hovertext=[[c and dose_figures.hover_text(c, axes) for c in row] for row in rows],
            hoverinfo="text",
            hoverongaps=False,
            customdata=[[cell and cell.number for cell in row] for row in rows],
            coloraxis="coloraxis",
            xgap=2 * small,
            ygap=2 * small,
            **panel.place,
        )
    bare: dict[str, Any] = {"type": "category", "showgrid": False, "showline": False, "ticks": ""}
    figure.update_xaxes(**bare).update_yaxes(**bare)
    figure.update_coloraxes(
        cmin=0,
        cmax=1,
        colorscale=[[0, "#edf3f8"], [0.001, "#fdf0e4"], [0.5, "#f0a868"], [1, "#b84a00"]],
        colorbar={
            "tickvals": [0, 1],
            "ticktext": ["paid once", "every racer paid"],
            "thickness": 10,
            "outlinewidth": 0,
            "lenmode": "pixels",
            "len": 130,
        },
    )
    caption = (
        "Each number is saturation: mean emissions divided by racers, so 1/k is one payment. The "
        "shade is the share of the other k − 1 racers that paid as well."
    )
    return Section("saturation", "Saturation", caption + note, figure)


def _extra_share(cell: RaceRow) -> float:
    return max(0, cell.mean_emissions - 1) / max(1, cell.racers - 1)
